/**
 * The API server. @kubernetes/client-node supplies the kubeconfig, the credentials and exec. Its generated calls open a
 * connection each and have no deadline, so requests are made here.
 */
import type { IncomingMessage } from "node:http";
import { Agent, type RequestOptions, request } from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import {
  KubeConfig,
  type KubernetesListObject,
  type KubernetesObject,
  type V1DeleteOptions,
  type V1Status,
} from "@kubernetes/client-node";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import { printable } from "../../text.ts";

const CALL_MS = 15_000;
/** A watch gets a bookmark about once a minute, so a longer silence is a connection that died unannounced. */
const SILENCE_MS = 150_000;
const MOST_TRIES = 6;
const PAGE = 500;
/** A field that the server does not know would otherwise be dropped, and with it a guard. */
const WRITING = "fieldManager=cofferdam&fieldValidation=Strict";

export interface Access {
  kubeconfig?: string;
  context?: string;
}

export class ApiError extends CofferdamError {
  readonly status: number;
  readonly reason: string | undefined;

  constructor(call: string, status: number, { message, reason }: V1Status) {
    const isRights = status === 401 || /cannot \w+ resource/.test(message ?? "");
    super("isolation", `Kubernetes refused ${call} (${reason ?? status}): ${printable(message ?? "").slice(0, 1000)}`, {
      fix: isRights ? "Use an account with the rights that docs/kubernetes.md lists." : undefined,
    });
    this.status = status;
    this.reason = reason;
  }
}

export const hasStatus = (error: unknown, status: number) => error instanceof ApiError && error.status === status;

/** It names the version that it was made for, so after a conflict its sender has to read again. */
const isConditional = (body: KubernetesObject & V1DeleteOptions = {}) =>
  Boolean(body.metadata?.resourceVersion ?? body.preconditions);

function loadConfig({ kubeconfig, context }: Access): KubeConfig {
  const config = new KubeConfig();
  const fix = "Name a kubeconfig and one of its contexts in the Kubernetes settings.";
  try {
    if (kubeconfig) config.loadFromFile(kubeconfig);
    else config.loadFromDefault();
  } catch (cause) {
    // A parser's message goes on to quote the file, which holds credentials.
    throw new CofferdamError("isolation", `cannot read the kubeconfig: ${messageOf(cause).split("\n")[0]}`, { fix });
  }
  if (context) config.setCurrentContext(context);
  const chosen = config.getCurrentContext();
  if (!config.getContextObject(chosen)) {
    const lacking = chosen ? `context "${printable(`${chosen}`)}"` : "current-context";
    throw new CofferdamError("isolation", `the kubeconfig has no ${lacking}`, { fix });
  }
  // With no kubeconfig at all, the library makes up a cluster on plain HTTP.
  if (config.getCurrentCluster()?.server.startsWith("https://")) return config;
  throw new CofferdamError("isolation", `no kubeconfig names a cluster on HTTPS${context ? ` for ${context}` : ""}`, {
    fix,
  });
}

export class Api {
  readonly config: KubeConfig;
  readonly server: string;
  /** The address from which the last call went out. */
  localAddress: string | undefined;
  readonly #agent = new Agent({ keepAlive: true, maxFreeSockets: 2 });

  constructor(access: Access) {
    this.config = loadConfig(access);
    this.server = this.config.getCurrentCluster()?.server ?? "";
  }

  /** One request, whose body is still to be read. */
  async open(method: string, path: string, signal: AbortSignal, body?: object, type = "application/json") {
    const options: RequestOptions = { method, signal, headers: { accept: "application/json", "content-type": type } };
    const payload = body && JSON.stringify(body);
    if (payload) Object.assign(options.headers as object, { "content-length": Buffer.byteLength(payload) });
    await this.config.applyToHTTPSOptions(options);
    if (!this.config.getCurrentCluster()?.proxyUrl) options.agent = this.#agent;
    return new Promise<IncomingMessage>((resolve, reject) => {
      const sent = request(this.server.replace(/\/$/, "") + path, options, resolve);
      sent.setTimeout(SILENCE_MS, () => sent.destroy(new Error("it fell silent")));
      sent.on("error", reject).end(payload);
    });
  }

  /** Tries again when the server is busy, after a conflict that a second try can pass, or on a connection gone stale. */
  async call<T>(method: string, path: string, body?: object, type?: string): Promise<T> {
    const signal = AbortSignal.timeout(CALL_MS);
    const began = performance.now();
    for (let tries = 1; ; tries++) {
      let response: IncomingMessage;
      let answer: V1Status;
      try {
        response = await this.open(method, path, signal, body, type);
        this.localAddress = response.socket.localAddress;
        const said = await text(response);
        answer = response.headers["content-type"]?.includes("json") ? JSON.parse(said) : { message: said.trim() };
      } catch (cause) {
        if (errnoOf(cause) === "ECONNRESET" && tries < MOST_TRIES) continue;
        const why = signal.aborted ? `no answer within ${CALL_MS / 1000}s` : messageOf(cause);
        throw new CofferdamError("isolation", `cannot reach the Kubernetes API server at ${this.server}: ${why}`, {
          fix: "Check the kubeconfig, and that the cluster is up.",
          cause,
        });
      }
      const { statusCode = 0, headers } = response;
      if (statusCode < 300) return answer as T;
      const wait = (Number(headers["retry-after"]) * 1000 || 25 * 2 ** tries) * (1 + Math.random() / 4);
      const isBusy = statusCode === 429 || statusCode === 503 || (statusCode >= 500 && "retry-after" in headers);
      const mayPass = isBusy || (answer.reason === "Conflict" && !isConditional(body));
      if (!mayPass || tries === MOST_TRIES || performance.now() - began + wait > CALL_MS) {
        throw new ApiError(`${method} ${path.split("?")[0]}`, statusCode, answer);
      }
      await sleep(wait);
    }
  }

  /** Undefined if there is none. */
  get<T>(path: string): Promise<T | undefined> {
    return this.call<T>("GET", path).catch((error) => (hasStatus(error, 404) ? undefined : Promise.reject(error)));
  }

  /** For a name that is ours alone, so that one which exists comes from an earlier try whose answer was lost. */
  async create<T extends KubernetesObject>(collection: string, object: T): Promise<T> {
    try {
      return await this.call("POST", `${collection}?${WRITING}`, object);
    } catch (error) {
      if (!(error instanceof ApiError) || error.reason !== "AlreadyExists") throw error;
      return this.call("GET", `${collection}/${object.metadata?.name}`);
    }
  }

  /** Server-side apply, for what several supervisors keep up at once. */
  apply<T extends KubernetesObject>(collection: string, object: T): Promise<T> {
    const path = `${collection}/${object.metadata?.name}?${WRITING}&force=true`;
    return this.call("PATCH", path, object, "application/apply-patch+yaml");
  }

  async patch(path: string, change: object): Promise<void> {
    await this.call("PATCH", `${path}?${WRITING}`, change, "application/merge-patch+json");
  }

  /** What it owns goes too. It is no error if it has gone already. */
  async delete(path: string, options: V1DeleteOptions = {}): Promise<void> {
    await this.call("DELETE", path, { propagationPolicy: "Background", ...options }).catch((error) => {
      if (!hasStatus(error, 404)) throw error;
    });
  }

  /** Every page, from one moment. If that moment expires on the way, it starts over. */
  async list<T extends KubernetesObject>(collection: string, query: Record<string, string> = {}) {
    let [items, next, restarts] = [[] as T[], "", 0];
    for (;;) {
      try {
        const search = new URLSearchParams({ ...query, limit: `${PAGE}`, ...(next && { continue: next }) });
        const page = await this.call<KubernetesListObject<T>>("GET", `${collection}?${search}`);
        const metadata: { continue?: string; resourceVersion?: string } = page.metadata ?? {};
        items.push(...page.items);
        if (!metadata.continue) return { items, version: metadata.resourceVersion ?? "" };
        next = metadata.continue;
      } catch (error) {
        if (!hasStatus(error, 410) || ++restarts === MOST_TRIES) throw error;
        [items, next] = [[], ""];
      }
    }
  }
}
