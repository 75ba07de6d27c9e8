import { randomBytes } from "node:crypto";
import { CofferdamError } from "../errors.ts";
import { SERVER, withCallsAllowed } from "../mcp/rules.ts";
import { Session } from "../mcp/session.ts";
import { loadPolicy } from "../policy/load.ts";
import type { Policy, PolicyFlags } from "../policy/types.ts";
import { parseDuration } from "../policy/units.ts";
import { clientName } from "../sandbox/runs/owner.ts";
import { findRun } from "../sandbox/runs/runs.ts";
import { Sandbox, START } from "../sandbox/sandbox.ts";
import { onTripwire } from "./alert.ts";
import { withUsableWorkspace } from "./mcp-wrap.ts";
import { complain, toJson } from "./output.ts";
import { formatReceipt } from "./receipt.ts";
import { earlierWorkspace } from "./run.ts";

const DAY = 86_400_000;

interface ServeFlags extends PolicyFlags {
  policy?: string;
  continue?: string;
  json?: boolean;
  http?: boolean;
  port?: string;
  sessions?: string;
  idle?: string;
}

function usage(problem: string, fix: string): never {
  throw new CofferdamError("run", problem, { fix });
}

function wholeNumber(flag: string, text: string, least: number, most: number): number {
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  return usage(`${flag} ${text} is not valid`, `Give a whole number from ${least} to ${most}.`);
}

async function start(policy: Policy, flags: ServeFlags): Promise<Sandbox> {
  const box = await Sandbox[START](policy, {
    // It lives as long as its client does.
    interactive: true,
    continue: flags.continue,
    client: flags.http ? undefined : clientName(),
    onProgress: complain,
    onApproval: () => complain("an action is held. In a terminal, run: cofferdam approvals --watch"),
    onTripwire,
  });
  complain(`run ${box.id} has started. Its changes to ${box.workspace} stay private until: cofferdam apply ${box.id}`);
  for (const [inner, host] of Object.entries(box.ports)) complain(`port ${inner} is published at 127.0.0.1:${host}`);
  void box.ended.then((receipt) => {
    // The first program's code says nothing of a session.
    const shown = receipt.ending === "closed" ? { ...receipt, exitCode: 0 } : receipt;
    process.stderr.write(`${flags.json ? toJson(shown) : formatReceipt(shown)}\n`);
  });
  return box;
}

async function overHttp(policy: Policy, flags: ServeFlags) {
  const given = process.env.COFFERDAM_MCP_TOKEN;
  if (given !== undefined && !/^[!-~]{16,}$/.test(given)) {
    usage("$COFFERDAM_MCP_TOKEN is too short, or holds a space", "Give 16 or more characters: openssl rand -hex 32");
  }
  const token = given ?? randomBytes(32).toString("base64url");
  const port = wholeNumber("--port", flags.port ?? "0", 0, 65_535);
  const sessions = wholeNumber("--sessions", flags.sessions ?? "8", 1, 256);
  const idle = parseDuration(flags.idle ?? "30m") ?? 0;
  if (idle <= 0 || idle > 7 * DAY) usage(`--idle ${flags.idle} is not valid`, "Give a duration such as 30m, up to 7d.");
  const { serveOnHttp } = await import("../mcp/http.ts");
  const { url, close } = await serveOnHttp({ policy, create: () => start(policy, flags), port, token, sessions, idle });
  if (flags.json) process.stdout.write(`${toJson({ url, token: given ? undefined : token })}\n`);
  else
    complain(`serving MCP at ${url}\n  Clients send: Authorization: Bearer ${given ? "$COFFERDAM_MCP_TOKEN" : token}`);
  return { close, gone: new Promise<void>(() => {}) };
}

async function overStdio(policy: Policy, flags: ServeFlags) {
  const stray = (["port", "sessions", "idle"] as const).find((name) => flags[name] !== undefined);
  if (stray) usage(`--${stray} is for a server over HTTP`, "Add --http.");
  if (process.stdin.isTTY) complain("waiting for an MCP client on standard input. To serve on a port: --http");
  return (await import("../mcp/stdio.ts")).serveOnStdio(new Session(policy, () => start(policy, flags)), complain);
}

export async function serve(given: ServeFlags): Promise<number> {
  // By the time of the first call, `last` may be another run.
  const flags = { ...given, continue: given.continue === undefined ? undefined : findRun(given.continue).id };
  const workspace = flags.workspace ?? (await earlierWorkspace(flags));
  const loaded = await loadPolicy({ file: flags.policy, flags: { ...flags, workspace } });
  const policy = withCallsAllowed(workspace === undefined ? withUsableWorkspace(loaded, SERVER) : loaded);
  const signalled = new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, resolve);
  });
  const { gone, close } = await (flags.http ? overHttp : overStdio)(policy, flags);
  await Promise.race([gone, signalled]);
  await close();
  return 0;
}
