import { constants } from "node:os";
import { CofferdamError } from "../errors.ts";
import type { SandboxProcess } from "../isolation/index.ts";
import { isWithin } from "../paths.ts";
import { loadPolicy } from "../policy/load.ts";
import type { PolicyFlags } from "../policy/types.ts";
import { noteShown } from "../sandbox/control/terminals.ts";
import { findRun, workspaceOf } from "../sandbox/runs/runs.ts";
import { Sandbox } from "../sandbox/sandbox.ts";
import type { SandboxOptions } from "../sandbox/types.ts";
import { Workspace } from "../state/workspace/index.ts";
import { onTripwire } from "./alert.ts";
import { asGiven } from "./arguments.ts";
import { attach, onTerminal, terminalOptions } from "./attach.ts";
import { type CauseFlags, causeFromFlags } from "./cause.ts";
import type { ServerFlag } from "./operator.ts";
import { complain, toJson } from "./output.ts";
import { formatReceipt } from "./receipt.ts";

const ENDING = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

export interface Reporting extends CauseFlags, ServerFlag {
  apply?: boolean;
  json?: boolean;
}

interface RunFlags extends PolicyFlags, Reporting {
  policy?: string;
  credential?: string[];
  continue?: string;
  from?: string;
  filesOnly?: boolean;
}

export async function earlierWorkspace({ from, continue: reference }: RunFlags): Promise<string | undefined> {
  if (from !== undefined) return (await import("../state/snapshots/store.ts")).findSnapshot(from).snapshot.workspace;
  const directory = reference === undefined ? undefined : workspaceOf(findRun(reference).directory);
  return directory && Workspace.exists(directory) ? Workspace.open(directory).path : undefined;
}

/** A start that is interrupted still revokes what it minted. A second signal does not wait for that. */
function deferSignals(): () => NodeJS.Signals | undefined {
  let received: NodeJS.Signals | undefined;
  for (const signal of ENDING) {
    process.once(signal, () => {
      received = signal;
    });
  }
  return () => received;
}

/** The workload can draw on this terminal, so nothing is shown here that a person might act on. The terminal may be raw. */
function notice(): void {
  const end = process.stderr.isTTY ? "\r\n" : "\n";
  process.stderr.write(`cofferdam: an action is held. In another terminal, run: cofferdam approvals --watch${end}`);
}

export async function run(words: string[], flags: RunFlags): Promise<number> {
  const { server } = flags;
  const origin = { continue: flags.continue, from: flags.from, filesOnly: flags.filesOnly };
  if (server !== undefined) {
    const { policy, source } = await (await import("../client/policy.ts")).loadRequest(flags.policy, flags);
    const more = { ...origin, source, forgetful: true };
    return supervise(words, flags, (options) => Sandbox.create({ ...policy, server }, { ...options, ...more }));
  }
  if (flags.credential) {
    const fix = "Give --server, or bind it under credentials in the policy file.";
    throw new CofferdamError("policy", "--credential names one of a server's credentials", { fix });
  }
  const workspace = flags.workspace ?? (await earlierWorkspace(flags));
  const policy = await loadPolicy({ file: flags.policy, flags: { ...flags, workspace } });
  return supervise(words, flags, (options) => Sandbox.create(policy, { ...options, ...origin }));
}

/** Runs the command in the sandbox that `create` gives, and reports on it. */
export async function supervise(
  words: string[],
  flags: Reporting,
  create: (options: SandboxOptions) => Promise<Sandbox>,
  /** Starts it in place of `spawn`, and never on a terminal. */
  start?: (box: Sandbox, command: string[], cwd: string | undefined) => SandboxProcess,
): Promise<number> {
  const command = asGiven(words);
  const interruption = deferSignals();
  const box = await create({
    command,
    interactive: onTerminal(),
    onProgress: complain,
    onApproval: notice,
    onTripwire,
    ...causeFromFlags(flags),
  });
  // A paused program cannot act on a signal, and only `resume` may let it run.
  for (const signal of ENDING) process.on(signal, () => box.paused && box.close());
  try {
    if (flags.server !== undefined) noteShown(box.id);
    const signal = interruption();
    if (signal) return 128 + constants.signals[signal];
    for (const [inner, host] of Object.entries(box.ports)) complain(`port ${inner} is published at 127.0.0.1:${host}`);
    const cwd = isWithin(process.cwd(), box.workspace) ? process.cwd() : undefined;
    const options = { ...(!start && terminalOptions()), cwd };
    const { code, shown } = await attach(start?.(box, command, cwd) ?? box.spawn(command, options), options);
    const [receipt] = await Promise.all([box.close(), shown]);
    const exitCode = receipt.exitCode ?? code;
    const applies = flags.apply && exitCode === 0 && receipt.changes.length > 0;
    process.stderr.write(`${flags.json ? toJson(receipt) : formatReceipt(receipt, { applies })}\n`);
    if (!applies) return exitCode;
    return await (await import("./apply.ts")).apply(box.id, [], flags, process.stderr);
  } finally {
    await box.close();
  }
}
