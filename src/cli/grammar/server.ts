/** `--server`, on every command that can act there. */
import type { Command } from "commander";
import { CofferdamError } from "../../errors.ts";
import { append } from "./shared.ts";

const REMOTE = [
  ...["run", "exec", "allow", "pause", "resume", "fork", "snapshot", "snapshot list", "snapshot remove"],
  ...["ps", "diff", "apply", "discard", "log", "log verify", "radius", "ui", "approvals", "approve", "deny", "kill"],
];
/** With the variable set, whoever types one of these means the server, and it must not happen here instead. */
const LOCAL = ["revoke", "mcp", "log export", "log prune"];

const commandAt = (root: Command, path: string) =>
  path
    .split(" ")
    .reduce<Command | undefined>((above, name) => above?.commands.find((each) => each.name() === name), root);

export function addServer(root: Command): void {
  for (const path of REMOTE) {
    commandAt(root, path)
      ?.option("--server <url>", "act on this server, with $COFFERDAM_API_KEY (default: $COFFERDAM_SERVER)")
      .hook("preAction", (command, action) => {
        const server = action.opts().server ?? command.opts().server;
        action.setOptionValue("server", server ?? (process.env.COFFERDAM_SERVER || undefined));
      });
  }
  commandAt(root, "run")?.option("--credential <name>", "with --server: one that it offers; repeatable", append);
  for (const path of LOCAL) {
    commandAt(root, path)?.hook("preAction", (_, action) => {
      if (!process.env.COFFERDAM_SERVER && action.opts().server === undefined) return;
      const fix = "To act on this machine, unset COFFERDAM_SERVER and leave out --server.";
      throw new CofferdamError("run", `${path} does not work against a server`, { fix });
    });
  }
}
