import { type Command, Option } from "commander";
import { withPolicyFlags } from "./policy-flags.ts";
import { handler } from "./shared.ts";

export function addMcp(root: Command): void {
  const mcp = root
    .command("mcp")
    .description("give an MCP client sandboxed tools, or sandbox another MCP server")
    .enablePositionalOptions();
  withPolicyFlags(mcp, "none")
    .addOption(new Option("--continue <run>", "take over an ended run's unapplied work").conflicts("http"))
    .option("--http", "serve streamable HTTP on loopback, not stdio; the token is $COFFERDAM_MCP_TOKEN, or is printed")
    .option("--port <n>", "with --http (default: any that is free)")
    .option("--sessions <n>", "with --http: how many may have a sandbox at once (default: 8)")
    .option("--idle <duration>", "with --http: end a session that makes no call for so long (default: 30m)")
    .option("--json", "print receipts, and the address over HTTP, as JSON")
    // Before `wrap`, a flag such as --policy would be ours, and the wrapped server would run without it.
    .hook("preSubcommand", () => {
      if (Object.keys(mcp.opts()).length > 0)
        mcp.error('options go after "wrap": cofferdam mcp wrap [options] -- SERVER');
    })
    .action(handler(async () => (await import("../mcp-serve.ts")).serve, false));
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
