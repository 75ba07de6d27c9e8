import type { Command } from "commander";
import { handler, JSON_FLAG, RUN } from "./shared.ts";

export function addContainment(root: Command): void {
  root
    .command("kill")
    .description("cut off, freeze and end live runs, and revoke their credentials; logs and unapplied work are kept")
    .argument("[run]", RUN)
    .option("--agent <name>", "every run of this agent")
    .option("--tenant <name>", "every run of this tenant")
    .option("--all", "every run")
    .option("--reason <text>", "why, for the log")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../kill.ts")).kill, false));
}
