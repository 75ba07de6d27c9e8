/** The grammar of pausing, snapshots and forks. */
import type { Command } from "commander";
import { handler, JSON_FLAG, RUN } from "./shared.ts";

const FILES_ONLY = ["--files-only", "leave out memory and running processes"] as const;

async function load(name: "take" | "list" | "remove"): Promise<(...args: never[]) => Promise<void>> {
  return (await import("../snapshots.ts"))[name];
}

function addSaved(root: Command): void {
  const snapshot = root
    .command("snapshot")
    .description("save a live run, and print the snapshot's id")
    .argument("<run>", RUN)
    .option("--expires <duration>", "how long to keep it (default: 1d)")
    .option(...FILES_ONLY)
    .option(...JSON_FLAG)
    .action(handler(() => load("take")));
  const command = (name: "list" | "remove", description: string) =>
    snapshot
      .command(name)
      .description(description)
      .option(...JSON_FLAG)
      .action(handler(() => load(name)));
  command("list", "list the snapshots").option("--tenant <name>", "only this tenant's");
  command("remove", "delete snapshots").argument("<snapshots...>", "ids, or unique prefixes of them");
}

export function addSnapshot(root: Command): void {
  const actions = { pause: "stop a live run's processes where they are", resume: "let a paused run go on" };
  for (const action of ["pause", "resume"] as const) {
    root
      .command(action)
      .description(actions[action])
      .argument("<run>", RUN)
      .option(...JSON_FLAG)
      .action(handler(async () => (await import("../pause.ts"))[action]));
  }
  addSaved(root);
  root
    .command("fork")
    .description("run a command in a copy of a live run, under the same policy")
    .usage("[options] RUN -- COMMAND [ARG...]")
    .argument("<run>", RUN)
    .argument("<command...>")
    .option(...FILES_ONLY)
    .option("--apply", "apply the changes if the command succeeds")
    .option("--json", "print the receipt as JSON, on stderr")
    .action(handler(async () => (await import("../fork.ts")).fork));
}
