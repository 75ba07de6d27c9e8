/** Takes a hook's call to the keeper of its session, and starts one if there is none. */
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { HookPayload } from "../../authorization/hook/payload.ts";
import { CofferdamError } from "../../errors.ts";
import type { Verdict } from "../../policy/actions.ts";
import { hostFilesOf } from "../../policy/host-files.ts";
import type { Policy } from "../../policy/types.ts";
import { answers, ask } from "../control/remote.ts";
import { nameOf, processStatus } from "../runs/owner.ts";
import { runDirectory } from "../runs/runs.ts";
import type { KeeperPlan } from "./keeper.ts";
import { type Keeping, keepingsOf } from "./sessions.ts";

/** What stands between an agent and its hook, and ends with each call. */
const GO_BETWEEN = /^(sh|bash|dash|ash|zsh|fish|env|timeout|np[mx]\b.*)\n$/;
const MOST_STARTS = 5;

interface Asking {
  /** Node's arguments for a process that calls `keep` with the plan that it is sent. */
  keeperCommand: string[];
  signal: AbortSignal;
  deadline: number;
}

const hash = (value: unknown) => createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);

/** A wrong guess costs only time: the next call starts another keeper. */
function agentProcess(): string {
  let pid = process.ppid;
  while (pid > 1 && GO_BETWEEN.test(readFileSync(`/proc/${pid}/comm`, "utf8"))) pid = Number(processStatus(pid)[1]);
  return nameOf(pid);
}

/** So that a change to the policy, or to a Cedar file, counts from the next call. */
function digestOf({ authorization, approvals, credentials, tripwires, log }: Policy): string {
  const times = hostFilesOf({ authorization }).map((file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs);
  return hash([authorization, approvals, credentials, tripwires, log, times]);
}

async function startKeeper(command: string[], plan: KeeperPlan, signal: AbortSignal): Promise<void> {
  // It shares no pipe with us, since an agent waits until its hook's pipes close.
  const child = spawn(process.execPath, command, {
    cwd: "/",
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
    serialization: "advanced",
  });
  child.send(plan);
  const died = once(child, "disconnect").then(() => [{ error: "the process that keeps the session did not start" }]);
  const [{ error }] = await Promise.race([once(child, "message", { signal }), died]);
  child.unref();
  if (error) throw new CofferdamError("run", error);
}

async function send(
  { run: id }: Keeping,
  payload: HookPayload,
  { signal, deadline }: Asking,
): Promise<Verdict | undefined> {
  const run = { id, directory: runDirectory(id), live: true };
  const reply = await ask(
    run,
    { action: "approvals", request: { verb: "hook", payload, deadline } },
    undefined,
    signal,
  );
  return reply.approvals as Verdict | undefined;
}

/** Undefined only for the end of a session. */
export async function askSession(payload: HookPayload, policy: Policy, asking: Asking): Promise<Verdict | undefined> {
  const { keeperCommand, signal } = asking;
  const key = hash([payload.session, policy.source, policy.tenant, policy.agent]);
  const digest = digestOf(policy);
  const ending = payload.moment === "end";
  for (let starts = 0; starts < MOST_STARTS; ) {
    signal.throwIfAborted();
    const last = keepingsOf(key).at(-1);
    if (!last?.alive) {
      if (ending) return undefined;
      starts++;
      const plan = { key, number: (last?.number ?? 0) + 1, digest, policy, agent: agentProcess() };
      await startKeeper(keeperCommand, plan, signal);
    } else if (await answers(runDirectory(last.run))) {
      const verdict = await send(last, last.digest === digest ? payload : { ...payload, moment: "end" }, asking);
      if (verdict || ending) return verdict;
    } else {
      await sleep(20);
    }
  }
  throw new CofferdamError("run", "the process that keeps the session keeps ending", {
    fix: "See: cofferdam log last",
  });
}
