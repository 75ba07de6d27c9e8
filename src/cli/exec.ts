import { CofferdamError } from "../errors.ts";
import { spawnRemote } from "../sandbox/remote.ts";
import { findRun } from "../sandbox/runs.ts";
import { noteAttached } from "../sandbox/terminals.ts";
import { asGiven } from "./arguments.ts";
import { attach, terminalOptions } from "./attach.ts";
import { type CauseFlags, causeFromFlags } from "./cause.ts";

export async function exec(reference: string, words: string[], flags: CauseFlags): Promise<number> {
  const command = words[0] === "--" ? words.slice(1) : words;
  if (command.length === 0)
    throw new CofferdamError("run", "no command", { fix: "Write: cofferdam exec RUN -- COMMAND" });
  const options = { ...terminalOptions(), ...causeFromFlags(flags) };
  const run = findRun(reference);
  if (run.live) noteAttached(run);
  const { code, shown } = await attach(await spawnRemote(run, asGiven(command), options), options);
  await shown;
  return code;
}
