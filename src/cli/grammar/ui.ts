import type { Command } from "commander";
import { handler, JSON_FLAG } from "./shared.ts";

export function addUi(root: Command): void {
  root
    .command("ui")
    .description("serve the dashboard on loopback, and print its address and a code to sign in with")
    .option("--port <port>", "the port (default: any that is free)")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../ui.ts")).ui, false));
}
