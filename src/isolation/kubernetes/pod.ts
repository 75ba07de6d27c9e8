/** One pod, from its request to its removal. It serves one run at most. */
import { randomBytes } from "node:crypto";
import type { CoreV1Event, V1Pod } from "@kubernetes/client-node";
import { CofferdamError } from "../../errors.ts";
import { formatDuration } from "../../policy/units.ts";
import { printable } from "../../text.ts";
import { claimPod, NAME_HASH, requestSandbox } from "./agent-sandbox.ts";
import { LABELS } from "./objects.ts";
import { alterationIn, podSpec, type Shape } from "./pod-spec.ts";
import { failureOf, inWords, isRunning, unschedulable } from "./reasons.ts";
import { Session } from "./session.ts";
import type { Site } from "./site.ts";

/** Beyond the run's own timeout: the time to send its workspace, and to fetch its changes. */
const MARGIN_MS = 600_000;
const REMOVAL_MS = 30_000;

/** The run that a pod is for. */
export interface Use {
  run: string;
  timeout: number;
}

export class Pod {
  readonly site: Site;
  readonly session = new Session();
  /** Of the object that we make, and delete: the pod, or what the controller makes it from. */
  readonly path: string;
  /** A claimed pod has a name of its own. */
  name = `sandbox-${randomBytes(8).toString("hex")}`;
  readonly #shape: Shape;
  readonly #kind: "pods" | "sandboxes" | "sandboxclaims";
  readonly #made = Date.now();
  #requested: Promise<unknown> | undefined;

  constructor(site: Site, shape: Shape) {
    this.site = site;
    this.#shape = shape;
    this.#kind = site.claims(shape) ? "sandboxclaims" : site.hasController ? "sandboxes" : "pods";
    this.path = site.path(this.#kind, this.name);
  }

  get state(): V1Pod | undefined {
    return this.site.pods.get(this.name);
  }

  /** They select this pod alone. A claimed one was made without ours, and others of the controller's come and go. */
  get labels(): Record<string, string> {
    const key = this.#kind === "sandboxclaims" ? NAME_HASH : LABELS.pod;
    return { [key]: this.state?.metadata?.labels?.[key] ?? this.name };
  }

  /** Without `use`, it is a warm one, to be assigned later. */
  async start(use?: Use): Promise<void> {
    const { api, settings, namespace } = this.site;
    const deadline = this.#made + settings.startTimeout;
    const requested = this.#request(deadline, use);
    this.#requested = requested.catch(() => {});
    await requested;
    // A pod that the watch has yet to show is not one that was deleted.
    const outcome = await this.until((pod) => failureOf(pod) ?? (isRunning(pod) || undefined), deadline - Date.now());
    if (outcome !== true) {
      const late = `its pod did not start within ${formatDuration(settings.startTimeout)}`;
      throw new CofferdamError(
        "isolation",
        `the sandbox could not start: ${outcome ?? `${late}: ${await this.#obstacle()}`}`,
        {
          fix: outcome ? undefined : "See to that, or raise startTimeout in the Kubernetes settings.",
        },
      );
    }
    const alteration = alterationIn(this.state?.spec ?? { containers: [] }, this.#shape, settings);
    if (alteration) {
      throw new CofferdamError("isolation", `the cluster gave the sandbox's pod ${printable(alteration)}`, {
        fix: `Exempt the namespace ${namespace} from the admission webhook or policy that does that.`,
      });
    }
    await this.session.open(api, namespace, this.name);
  }

  /** Gives a warm pod its run and its deadline. A plain pod's counts from its own start. */
  assign({ run, timeout }: Use): Promise<void> {
    const seconds = this.#secondsUntil(Date.now() + timeout);
    const spec =
      this.#kind === "pods" ? { activeDeadlineSeconds: seconds } : { shutdownTime: this.#timeAfter(seconds) };
    return this.site.api.patch(this.path, { metadata: { labels: { [LABELS.run]: run } }, spec });
  }

  /** The first thing that `judge` makes of its state, or undefined if that takes too long. */
  until<T>(judge: (pod: V1Pod | undefined) => T | undefined, milliseconds: number): Promise<T | undefined> {
    return new Promise((resolve) => {
      const settle = (result?: T) => {
        clearTimeout(timer);
        stop();
        resolve(result);
      };
      const look = (pod: V1Pod | undefined) => {
        const result = judge(pod);
        if (result !== undefined) settle(result);
      };
      const timer = setTimeout(settle, milliseconds);
      const stop = this.site.pods.on(this.name, look);
      if (this.state) look(this.state);
    });
  }

  /**
   * A network plugin forgets a pod along with its object. So unless nothing of a workload can be running, the object
   * stays until the kubelet has seen to that.
   */
  async remove(isQuiet: boolean): Promise<void> {
    this.session.close();
    await this.#requested;
    await this.site.api.delete(this.path, { gracePeriodSeconds: isQuiet ? 0 : 1 });
    if (isQuiet || !this.state || (await this.until((pod) => !pod || undefined, REMOVAL_MS))) return;
    throw new CofferdamError(
      "isolation",
      `the pod ${this.site.namespace}/${this.name} is deleted, but its node has not confirmed that`,
    );
  }

  #secondsUntil(end: number): number | undefined {
    return end === Infinity ? undefined : Math.ceil((end + MARGIN_MS - this.#made) / 1000);
  }

  #timeAfter(seconds: number | undefined): string | undefined {
    return seconds ? new Date(this.#made + seconds * 1000).toISOString() : undefined;
  }

  async #request(deadline: number, use?: Use): Promise<void> {
    const { site, name } = this;
    const metadata = site.owned(name, { [LABELS.pod]: name, ...(use && { [LABELS.run]: use.run }) });
    const seconds = use && this.#secondsUntil(deadline + use.timeout);
    const shutdownTime = this.#timeAfter(seconds);
    if (this.#kind === "sandboxclaims") {
      this.name = await claimPod(site, this.#shape, { metadata, shutdownTime }, deadline);
      return;
    }
    const patience = Math.ceil(site.settings.startTimeout / 1000) + 60;
    const spec = { ...podSpec(this.#shape, site.settings, patience), activeDeadlineSeconds: seconds };
    if (this.#kind === "sandboxes") await requestSandbox(site, spec, { metadata, shutdownTime });
    else await site.api.create(site.path("pods"), { apiVersion: "v1", kind: "Pod", metadata, spec });
  }

  async #obstacle(): Promise<string> {
    const { api } = this.site;
    const unplaced = unschedulable(this.state);
    if (unplaced) return unplaced;
    if (!this.state) {
      // With the API server gone, this says so.
      const object = await api.get<V1Pod>(this.path);
      const condition = object?.status?.conditions?.find(({ status }) => status === "False");
      if (condition) return inWords(condition);
      if (this.#kind !== "pods")
        return "the agent-sandbox controller made none. If it is not running, set agentSandbox: false";
    }
    const { items } = await api.list<CoreV1Event>(this.site.path("events"), {
      fieldSelector: `involvedObject.name=${this.name}`,
    });
    return inWords(
      items.findLast(({ type }) => type === "Warning") ?? items.at(-1) ?? { message: "Kubernetes gives no reason" },
    );
  }
}
