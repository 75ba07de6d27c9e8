import type { Command } from "commander";
import { handler, JSON_FLAG, RUN } from "./shared.ts";

export function addLog(root: Command): void {
  const log = root
    .command("log")
    .description("print a run's events")
    .argument("<run>", RUN)
    .option("--suggest", "print the smallest policy addition that would have allowed what was refused")
    .option("--json", "print JSON Lines")
    .action(handler(async () => (await import("../log.ts")).log));
  log
    .command("verify")
    .description("check that a run's log is as it was written")
    .argument("<run>", RUN)
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../log.ts")).verify));
}
