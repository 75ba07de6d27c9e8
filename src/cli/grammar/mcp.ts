import type { Command } from "commander";
import { withPolicyFlags } from "./policy-flags.ts";
import { handler } from "./shared.ts";

export function addMcp(root: Command): void {
  const mcp = root.command("mcp").description("sandbox and gate MCP servers");
  const wrap = mcp
    .command("wrap")
    .description("run a stdio MCP server in its own sandbox, and decide on each call")
    .usage("[options] -- SERVER [ARG...]")
    .argument("<server...>")
    .passThroughOptions()
    .option("--name <name>", "what rules know the server by (default: its package's or script's name)");
  withPolicyFlags(wrap, "none")
    .option("--continue <run>", "take over an ended run's unapplied work")
    .option("--apply", "apply the changes if the server exits with 0")
    .option("--json", "print the receipt as JSON, on stderr")
    .action(handler(async () => (await import("../mcp-wrap.ts")).wrap, false));
}
