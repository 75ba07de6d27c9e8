import { once } from "node:events";
import type { Command } from "commander";
import { messageOf } from "../../errors.ts";
import { complain } from "../output.ts";
import { handler, JSON_FLAG } from "./shared.ts";

const ID = "a held action's id, or a unique prefix of it";

/** The one exit code on which an agent CLI blocks a call. It takes any other failure for leave to go on. */
const BLOCK = 2;

function addHook(root: Command): void {
  root
    .command("hook")
    .description("decide an agent CLI's tool call, as its pre-tool hook")
    .option("--policy <file>", "the policy (default: a trusted cofferdam.yaml in the project)")
    .option("--agent <name>", "the name to list, kill and revoke the session by")
    .option("--timeout <duration>", "when to deny a held call; keep it below the CLI's own timeout for hooks", "50s")
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : BLOCK))
    .action(async (flags) => {
      let allowed = false;
      process.on("exit", () => {
        process.exitCode = allowed ? 0 : BLOCK;
      });
      for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
        process.on(signal, () => {
          complain(`this tool call is denied: its hook got ${signal}`);
          process.exit();
        });
      }
      try {
        await (await import("../hook.ts")).hook(flags);
        allowed = true;
      } catch (error) {
        complain(messageOf(error));
      }
      process.exit();
    });
  root.command("hook-keeper", { hidden: true }).action(async () => {
    const [plan] = await once(process, "message");
    await (await import("../hook.ts")).hookKeeper(plan);
  });
}

export function addApprovals(root: Command): void {
  root
    .command("approvals")
    .description("show the actions that are held for a person")
    .argument("[id]", "show this one whole")
    .option("--watch", "prompt for each as it comes; with --json or into a pipe, print each")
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
  addHook(root);
}
