import type { Command } from "commander";
import { handler, JSON_FLAG, RUN } from "./shared.ts";

export function addContainment(root: Command): void {
  root
    .command("kill")
    .description("end live runs; their unapplied work is kept")
    .argument("[run]", RUN)
    .option("--agent <name>", "every run of this agent")
    .option("--tenant <name>", "every run of this tenant")
    .option("--all", "every run")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../kill.ts")).kill));
}
