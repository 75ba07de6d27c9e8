/**
 * `cofferdam hook`. Claude Code, Codex and Gemini CLI all block a call on exit 2 with a reason on stderr, and let it
 * go on after any other failure. Exit 0 with no output leaves their own permission rules in force.
 */
import { once } from "node:events";
import { existsSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { addAbortSignal } from "node:stream";
import { text } from "node:stream/consumers";
import { HOOK_HOST, LARGEST_PAYLOAD, parsePayload } from "../authorization/hook/payload.ts";
import { CofferdamError, messageOf } from "../errors.ts";
import { GUEST_HELPER } from "../isolation/index.ts";
import { loadPolicy } from "../policy/load.ts";
import { formatDuration, formatSize, parseDuration } from "../policy/units.ts";
import { askSession } from "../sandbox/hook/client.ts";
import type { KeeperPlan } from "../sandbox/hook/keeper.ts";
import { reclaim } from "../sandbox/runs/reclaim.ts";

const LONGEST_WAIT = 86_400_000;
const WHEN_LATE = "Ask the user to run this in another terminal, then call it again: cofferdam approvals --watch";

export interface HookFlags {
  policy?: string;
  agent?: string;
  timeout: string;
}

async function readInput(signal: AbortSignal): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of addAbortSignal(signal, process.stdin)) {
    size += chunk.length;
    // It is read to its end all the same: a CLI may take a broken pipe for a hook that failed, and go on.
    if (size <= LARGEST_PAYLOAD) chunks.push(chunk);
  }
  if (size <= LARGEST_PAYLOAD) return Buffer.concat(chunks);
  throw new CofferdamError("approval", `this tool call is over ${formatSize(LARGEST_PAYLOAD)}, too large to judge`, {
    fix: "Split it into smaller calls.",
  });
}

async function askGateway(input: Buffer, signal: AbortSignal): Promise<void> {
  const sent = request({ host: HOOK_HOST, method: "POST", agent: false, signal }).end(input);
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  const body = await text(response);
  if (response.statusCode === 200) return;
  if (response.headers["content-type"]?.startsWith("text/plain")) throw new CofferdamError("approval", body.trimEnd());
  throw new CofferdamError("approval", `this run's gateway refused the hook: ${body.trimEnd()}`, {
    fix: "A hook inside a sandbox needs approvals: { hook: true } in the run's policy.",
  });
}

async function decide({ policy: file, agent }: HookFlags, signal: AbortSignal, deadline: number): Promise<void> {
  const input = await readInput(signal);
  if (existsSync(GUEST_HELPER)) return askGateway(input, signal);
  const payload = parsePayload(input);
  if (payload.moment === "after") return;
  // The agent's own directory moves as it works, and the policy must not change with it.
  const workspace = process.env.CLAUDE_PROJECT_DIR ?? process.env.GEMINI_PROJECT_DIR;
  const policy = await loadPolicy({ file, flags: { agent, workspace } });
  const verdict = await askSession(payload, policy, {
    keeperCommand: [process.argv[1] ?? "", "hook-keeper"],
    signal,
    deadline,
  });
  if (payload.moment === "before" && !verdict?.allowed) {
    throw new CofferdamError("approval", `this tool call is denied: ${verdict?.reason}`, {
      fix: verdict?.reason.startsWith("nobody approved") ? WHEN_LATE : [],
    });
  }
}

/** It returns only for a call that may go on. */
export async function hook(flags: HookFlags): Promise<void> {
  const wait = parseDuration(flags.timeout);
  if (!wait || wait > LONGEST_WAIT) {
    throw new CofferdamError("approval", "--timeout is no duration of up to 24h", { fix: "Write one such as 9m." });
  }
  // The agent's clock began before this process did.
  const signal = AbortSignal.timeout(Math.max(1, Math.round(wait - performance.now())));
  const late = once(signal, "abort");
  try {
    await Promise.race([decide(flags, signal, performance.timeOrigin + wait), late]);
  } catch (error) {
    if (!signal.aborted) throw error;
  }
  if (!signal.aborted) return;
  throw new CofferdamError("approval", `this tool call is denied: nobody approved it within ${formatDuration(wait)}`, {
    fix: WHEN_LATE,
  });
}

export async function hookKeeper(plan: KeeperPlan): Promise<void> {
  const reply = (error?: string) => process.connected && process.send?.({ error }, () => process.disconnect?.());
  try {
    await reclaim();
    await (await import("../sandbox/hook/keeper.ts")).keep(plan);
    reply();
  } catch (error) {
    reply(messageOf(error));
  }
}
