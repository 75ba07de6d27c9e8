/** A running pod, as the supervisor sees any machine. */
import { PassThrough } from "node:stream";
import { messageOf } from "../../errors.ts";
import { type Limit, type Machine, type MachineSpec, TIMEOUT_MARGIN_MS } from "../backend.ts";
import { Channel } from "../channel.ts";
import { probe, UNENFORCED } from "./canary.ts";
import type { Accept } from "./links.ts";
import type { Pod } from "./pod.ts";
import { failureOf, limitIn } from "./reasons.ts";
import { Relay } from "./relay.ts";
import type { Program } from "./session.ts";

/** How often the canary is tried again. */
const ROUND_MS = 30_000;
/** The kubelet's report of why a container ended comes after the end itself. */
const REASON_MS = 8000;
const ENDING_MS = 10_000;

/** What the other layers lend a pod. */
export interface Attachments {
  accept: Accept;
  resolve(query: Buffer): Buffer | undefined;
  /** Those that may lead out at the start. */
  ports: number[];
  /** Fetches the last of the workspace's changes, before the pod goes. It never rejects. */
  collect(): Promise<void>;
  /** Called once the pod has been removed. */
  release(): Promise<void>;
}

export interface PodMachine extends Machine {
  /** Lets connections to a further port reach the gateway. */
  listen(port: number): Promise<void>;
}

/** Until this has resolved, the pod is the caller's to remove. */
export async function attach(pod: Pod, { on, limits, policy }: MachineSpec, parts: Attachments): Promise<PodMachine> {
  const { session, site } = pod;
  const { workload } = session;
  const { token, revoke } = site.links.admit(parts.accept);
  session.closed.then(revoke);
  const relaying = session.run("relay", site.links.address, site.links.port);
  const relay = new Relay(relaying, token, parts.resolve);
  const relayEnded = relaying.exited.then(() => `its relay ended: ${relaying.errors()}`);
  const listen = (port: number) =>
    session.within(Promise.race([relay.listen(port), relayEnded.then((why) => Promise.reject(new Error(why)))]));
  const fromGuest = workload.stdout.pipe(new PassThrough());
  const [channel] = await Promise.all([
    session.within(
      new Promise<Channel>((resolve) => {
        const handlers = { ready: () => resolve(opened), full: () => on.limit("pids"), violation: on.violation };
        const opened: Channel = new Channel(fromGuest, workload.stdin, handlers);
      }),
    ),
    ...[...new Set([53, 80, 443, ...parts.ports])].map(listen),
  ]);

  /** `isSymptom` marks a cause for which Kubernetes may know a better one. */
  let end: (cause: string, isSymptom?: boolean) => void;
  const ending = new Promise<[string, boolean]>((resolve) => {
    end = (cause, isSymptom = false) => resolve([cause, isSymptom]);
  });
  const unwatch = site.pods.on(pod.name, (state) => {
    const failure = failureOf(state);
    if (failure) end(failure);
  });
  session.closed.then((cause) => end(cause, true));
  workload.exited.then(() => end("its first process ended", true));
  let reached: Limit | undefined;
  let expiry: Program | undefined;
  const limitTime = (milliseconds = Infinity) => {
    expiry?.kill("SIGKILL");
    if (milliseconds === Infinity || !session.isOpen) return;
    expiry = session.run("expire", milliseconds + TIMEOUT_MARGIN_MS);
    expiry.exited.then((code) => {
      if (code === 0) reached = "timeout";
    });
  };
  limitTime(limits.timeout);
  relayEnded.then((cause) => end(cause, true));
  const rounds = setInterval(async () => {
    const sight = await probe(session, site.links).catch((error) => end(messageOf(error), true));
    if (sight === "canary") end(`${UNENFORCED}, so the cluster no longer enforces that`);
    else if (site.problem) end(site.problem.message);
  }, ROUND_MS);

  let isQuiet = false;
  const stopped = ending.then(async ([seen, isSymptom]) => {
    clearInterval(rounds);
    unwatch();
    revoke();
    // Programs end with the code of the run's ending, not with that of the signal below.
    workload.stdout.unpipe(fromGuest).resume();
    workload.kill("SIGTERM");
    const reported =
      isSymptom && !(reached ?? session.reached)
        ? (failureOf(pod.state) ?? pod.until(failureOf, REASON_MS))
        : undefined;
    isQuiet = await session.within(workload.exited, ENDING_MS).then(
      () => session.isOpen,
      () => false,
    );
    const cause = (await reported) ?? seen;
    const limit = reached ?? session.reached ?? limitIn(cause);
    if (limit) on.limit(limit);
    await parts.collect();
    return cause;
  });
  const gone = stopped.then(() => pod.remove(isQuiet)).finally(parts.release);
  // The supervisor asks for it later.
  gone.catch(() => {});
  return {
    ...{ channel, stopped, gone, listen, limitTime },
    enforcers: {
      ...{ memory: "cgroup", pids: policy.isolation === "gvisor" ? "gvisor" : "rlimit", disk: "watchdog" },
      ...(limits.cpus && { cpus: "cgroup" }),
    },
    unrecorded: ["connections to a bare address, or to a port that no rule names"],
    checks: { "canary-is-up": true, "canary-is-unreachable": true, "gateway-is-reachable": true },
    async pause() {
      relaying.kill("SIGSTOP");
      await session.order("stop");
    },
    async resume() {
      relaying.kill("SIGCONT");
      await session.order("continue");
    },
    flush: async () => {},
    stop: () => end(""),
  };
}
