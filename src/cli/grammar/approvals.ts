import type { Command } from "commander";
import { handler, JSON_FLAG } from "./shared.ts";

const ID = "a held action's id, or a unique prefix of it";

export function addApprovals(root: Command): void {
  root
    .command("approvals")
    .description("show the actions that are held for a person")
    .argument("[id]", "show this one whole")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../approvals.ts")).approvals));
  root
    .command("approve")
    .description("let a held action happen, once")
    .argument("<id>", ID)
    .option("--uses <n>", "let exactly this action happen this many times in its run")
    .option("--for <duration>", "let exactly this action happen again in its run for so long")
    .option("--reason <text>", "for the log and the workload")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../approvals.ts")).approve));
  root
    .command("deny")
    .description("refuse a held action")
    .argument("<id>", ID)
    .option("--reason <text>", "for the log and the workload")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../approvals.ts")).deny));
}
