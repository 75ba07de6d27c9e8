import { CofferdamError } from "../errors.ts";
import { spawnRemote } from "../sandbox/control/remote.ts";
import { noteAttached, noteShown } from "../sandbox/control/terminals.ts";
import { findRun } from "../sandbox/runs/runs.ts";
import type { SpawnOptions } from "../sandbox/types.ts";
import { asGiven } from "./arguments.ts";
import { attach, terminalOptions } from "./attach.ts";
import { type CauseFlags, causeFromFlags } from "./cause.ts";
import { runOn, type ServerFlag } from "./operator.ts";

async function spawnHere(reference: string, command: string[], options: SpawnOptions) {
  const run = findRun(reference);
  if (run.live) noteAttached(run);
  return spawnRemote(run, command, options);
}

async function spawnOn(server: string, reference: string, argv: string[], options: SpawnOptions) {
  const { connection, id } = await runOn(server, reference);
  noteShown(id);
  const session = await (await import("../client/session.ts")).Session.open(connection, id, {});
  const child = session.spawn({ argv, ...options });
  void child.exited.then(() => session.leave());
  return child;
}

export async function exec(reference: string, words: string[], flags: CauseFlags & ServerFlag): Promise<number> {
  const command = words[0] === "--" ? words.slice(1) : words;
  if (command.length === 0)
    throw new CofferdamError("run", "no command", { fix: "Write: cofferdam exec RUN -- COMMAND" });
  const options = { ...terminalOptions(), ...causeFromFlags(flags) };
  const request = [reference, asGiven(command), options] as const;
  const child = await (flags.server === undefined ? spawnHere(...request) : spawnOn(flags.server, ...request));
  const { code, shown } = await attach(child, options);
  await shown;
  return code;
}
