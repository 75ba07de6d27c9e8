import { existsSync, mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { CofferdamError } from "../errors.ts";
import { NAME, NO_NAME } from "../policy/fields.ts";
import { loadPolicy } from "../policy/load.ts";
import type { Policy, PolicyFlags } from "../policy/types.ts";
import { isShown, wrapServer } from "../sandbox/mcp-wrap.ts";
import { clientName } from "../sandbox/runs/owner.ts";
import { Sandbox, START } from "../sandbox/sandbox.ts";
import { objectionTo, realOf } from "../state/workspace/start/places.ts";
import { shellWord } from "../text.ts";
import { serverNameOf } from "./mcp-name.ts";
import { complain } from "./output.ts";
import { earlierWorkspace, type Reporting, supervise } from "./run.ts";

interface WrapFlags extends PolicyFlags, Reporting {
  name?: string;
  policy?: string;
  continue?: string;
}

function nameOf(words: string[], given: string | undefined): string {
  const name = given ?? serverNameOf(words);
  if (name === undefined) {
    throw new CofferdamError("policy", "cannot tell the server's name from its command", { fix: "Give --name NAME." });
  }
  if (NAME.test(name)) return name;
  const [problem, fix] = NO_NAME.split("\n");
  throw new CofferdamError("policy", `--name ${shellWord(name)} ${problem}`, { fix });
}

/**
 * Clients start servers in `/` or the home, which no sandbox may see. The server then gets an empty directory, and the
 * same one each time, since a kept home belongs to its workspace.
 */
export function withUsableWorkspace(policy: Policy, name: string): Policy {
  const { path } = policy.workspace;
  const objection = path === process.cwd() && objectionTo(realOf(path));
  if (!objection) return policy;
  const { XDG_DATA_HOME = "" } = process.env;
  const data = isAbsolute(XDG_DATA_HOME) ? XDG_DATA_HOME : join(homedir(), ".local/share");
  const own = join(data, "cofferdam/mcp", policy.tenant, name);
  mkdirSync(own, { recursive: true, mode: 0o700 });
  complain(`${path} is not the workspace, as ${objection.reason}. To give the server files: --workspace DIR`);
  return { ...policy, workspace: { path: own, reveal: [] } };
}

export async function wrap(words: string[], flags: WrapFlags): Promise<number> {
  const name = nameOf(words, flags.name);
  const workspace = flags.workspace ?? (await earlierWorkspace(flags));
  const loaded = await loadPolicy({ file: flags.policy, flags: { ...flags, workspace } });
  const policy = workspace === undefined ? withUsableWorkspace(loaded, name) : loaded;
  const exitCode = await supervise(
    words,
    flags,
    // It lives as long as its client does.
    (options) =>
      Sandbox[START](policy, { ...options, interactive: true, continue: flags.continue, client: clientName() }),
    (box, command, cwd) => {
      complain(
        `run ${box.id} serves the MCP server "${name}"\n` +
          `  Its changes to ${box.workspace} stay private until: cofferdam apply ${box.id}\n` +
          "  A call that no rule allows is held for you: cofferdam approvals --watch",
      );
      return wrapServer(box, command, { name, policy, cwd, tell: complain });
    },
  );
  const isHidden = (word: string) =>
    isAbsolute(word) && existsSync(word) && !isShown(realOf(word), realOf(policy.workspace.path), policy);
  const hidden = exitCode > 0 && exitCode < 124 && words.slice(1).find(isHidden);
  if (hidden) complain(`if the server needs ${hidden}, put it in --workspace DIR, or read-only in --mount DIR`);
  return exitCode;
}
