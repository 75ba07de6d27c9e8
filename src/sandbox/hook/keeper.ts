/**
 * A run with no sandbox, for an agent on the host. Each of its hooks is a short process, so one that lasts as long as
 * the agent keeps what spans calls: the log, held actions, grants, the rate of prompts, and what has been read.
 */
import { existsSync } from "node:fs";
import { type HookRequest, serveApprovals } from "../../authorization/approvals/requests.ts";
import type { Mark } from "../../authorization/decider.ts";
import { hookQuestion } from "../../authorization/hook/payload.ts";
import { Broker } from "../../credentials/index.ts";
import { readSecret } from "../../credentials/sources.ts";
import { CofferdamError, messageOf } from "../../errors.ts";
import { expireAfter } from "../../evidence/expiry.ts";
import { LOG_VERSION, logPath } from "../../evidence/head.ts";
import { readEvents } from "../../evidence/read.ts";
import type { Isolation, Policy } from "../../policy/types.ts";
import { Containment } from "../containment/containment.ts";
import { orderPath } from "../containment/kill-order.ts";
import { listenForControl } from "../control/control.ts";
import { marksOf } from "../runs/marks.ts";
import { isAlive } from "../runs/owner.ts";
import { createRun, markLast, newRunId, releaseClaim, runDirectory } from "../runs/runs.ts";
import type { Ending } from "../types.ts";
import { connectWebhook } from "../wiring/approval-webhook.ts";
import { type Authorization, createAuthorization } from "../wiring/authorization.ts";
import { LiveExport } from "../wiring/export.ts";
import { claimKeeping, keepingsOf, sweepSessions } from "./sessions.ts";

const IDLE_MS = 30 * 60_000;
const POLL_MS = 500;

export interface KeeperPlan {
  key: string;
  number: number;
  digest: string;
  policy: Policy;
  /** The agent's process, as owner.ts names it. */
  agent: string;
}

/** What the session's earlier runs have read. It throws if one was killed, or the next call would undo the kill. */
function inheritedMarks(key: string): Mark[] {
  const runs = keepingsOf(key).flatMap(({ run }) => (existsSync(logPath(run)) ? run : []));
  const killed = runs.find(wasKilled);
  if (killed === undefined) return runs.flatMap((run) => marksOf(run));
  throw new CofferdamError("run", `this session's run ${killed} was killed, so none of its tools may be called`, {
    fix: "Start a new session of the agent.",
  });
}

/** By an order, or by a tripwire. */
function wasKilled(run: string): boolean {
  for (const { type } of readEvents(logPath(run))) if (type === "kill") return true;
  return existsSync(orderPath(run));
}

function noSandbox(): never {
  throw new CofferdamError("run", "this run is an agent's hook on the host, and has no sandbox");
}

/** Settles once it listens, or at once if another keeper was first. The process then lives until the session ends. */
export async function keep({ key, number, digest, policy, agent: agentProcess }: KeeperPlan): Promise<void> {
  const marks = inheritedMarks(key);
  const id = newRunId();
  if (!claimKeeping(key, { number, run: id, digest })) return;
  const { tenant, agent, task } = policy;
  const who = { isolation: "none" as Isolation, tenant, agent, task, workspace: policy.workspace.path };
  const started = new Date().toISOString();
  const { claim, log } = createRun(
    { version: 1, run: { id, pid: process.pid, started, ...who }, cgroups: [] },
    { event: () => {}, failure: (error) => end("failed", error.message) },
  );
  const containment = new Containment({
    ...{ id, policy, log },
    levers: () => ({ cut: () => authorization?.approvals.close(), freeze: () => undefined, revoke: () => undefined }),
    // There is nothing to freeze, so a rule that would do that ends the session.
    pause: async () => noSandbox(),
    end: ({ ending, detail }) => end(ending, detail),
  });
  const { record } = containment;
  const exporter = new LiveExport(id);
  let authorization: Authorization | undefined;
  let stopListening = () => {};
  let poll: NodeJS.Timeout | undefined;
  let over = false;
  let lastCall = performance.now();

  function end(ending: Ending, reason?: string): void {
    if (over) return;
    over = true;
    clearInterval(poll);
    authorization?.approvals.close();
    // The calls that were held log their denials first.
    setImmediate(async () => {
      await containment.done;
      stopListening();
      log.close({ type: "run.end", parent: containment.close(), ending, reason, changes: 0 });
      await exporter.finish(log.seq);
      releaseClaim(claim);
    });
  }

  try {
    const continues = keepingsOf(key).at(-2)?.run;
    record({ type: "run.start", version: LOG_VERSION, ...who, hook: "host", policy: policy.source, continues });
    const broker = await Broker.create({
      ...{ policy: {}, identity: { run: id, tenant, agent, task }, runDirectory: runDirectory(id), record },
      pushes: async () => ({ refused: "nothing passes through a hook" }),
      onRevoked: () => end("revoked", `the agent ${agent} was revoked`),
    });
    expireAfter(id, policy.log.retain);
    await exporter.start(policy.log);
    for (const secret of exporter.secrets) broker.guard(...secret);
    // They are read only to keep them out of the log. One that cannot be read is none that this agent was given.
    for (const [name, { from }] of Object.entries(policy.credentials)) {
      broker.guard(name, await readSecret(from).catch(() => ""));
    }
    authorization = await createAuthorization(id, policy, record, (text) => broker.mask(text), marks);
    const { approvals, authorize } = authorization;
    if (policy.approvals.webhook) await connectWebhook(policy.approvals.webhook, { approvals, broker, record });

    const onHook = ({ payload, deadline }: HookRequest, gone: AbortSignal) => {
      // A call that comes as the run ends is the next keeper's.
      if (over || payload.moment === "end") return end("closed");
      lastCall = performance.now();
      return authorize({ ...hookQuestion(payload, "host", gone), deadline });
    };
    stopListening = await listenForControl(runDirectory(id), {
      approvals: (request, gone) =>
        request.verb === "hook" ? onHook(request, gone) : serveApprovals(approvals, request),
      kill: () => containment.kill(),
      ...{ open: noSandbox, allow: noSandbox, pause: noSandbox, resume: noSandbox },
      ...{ snapshot: noSandbox, policyForFork: noSandbox },
    });
    poll = setInterval(() => {
      const isIdle = performance.now() - lastCall > IDLE_MS && approvals.ids().held.length === 0;
      if (isIdle || isAlive(agentProcess) === false) end("closed");
    }, POLL_MS).unref();
    for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.once(signal, () => end("closed"));
    markLast(id);
    sweepSessions();
  } catch (error) {
    end("failed", messageOf(error));
    throw error;
  }
}
