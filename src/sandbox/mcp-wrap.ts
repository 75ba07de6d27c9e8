/** Runs a stdio MCP server in a sandbox, behind the gate. */
import { PassThrough } from "node:stream";
import { fileURLToPath } from "node:url";
import { McpGate } from "../authorization/mcp/gate.ts";
import { StdioRelay } from "../authorization/mcp/stdio.ts";
import { messageOf } from "../errors.ts";
import type { SandboxProcess } from "../isolation/index.ts";
import { isWithin } from "../paths.ts";
import type { Policy } from "../policy/types.ts";
import { GATE, type Sandbox } from "./sandbox.ts";
import type { SpawnOptions } from "./types.ts";

/** How long a server may outlive its client: with nothing left to answer, with something, and after SIGTERM. */
const GRACE_MS = { idle: 1000, busy: 30_000, signalled: 2000 };
const OUR_FAILURE = 125;

export interface WrapOptions extends Pick<SpawnOptions, "cwd"> {
  /** What rules, the log and the pinned definitions know the server by. */
  name: string;
  policy: Policy;
  /** For a person. */
  tell(text: string): void;
}

/** Whether a path is in the workspace or a mount, inside. */
export function isShown(path: string, workspace: string, { mounts }: Policy): boolean {
  return [workspace, ...mounts.map(({ target }) => target)].some((place) => isWithin(path, place));
}

function pathOf(uri: string): string {
  try {
    return fileURLToPath(uri);
  } catch {
    return "";
  }
}

/** Gives a process whose input and output are the client's end of the protocol. It ends when that input does. */
export function wrapServer(box: Sandbox, command: readonly string[], options: WrapOptions): SandboxProcess {
  const { name, policy, cwd, tell } = options;
  const { authorize, observe, record, blame, flush } = box[GATE];
  const server = box.spawn(command, { cwd });
  const [stdin, stdout] = [new PassThrough(), new PassThrough()];
  const relay = new StdioRelay({
    gate: new McpGate({ tenant: policy.tenant, server: name, authorize, observe, record }),
    client: { from: stdin, to: stdout.on("error", () => {}) },
    server: { from: server.stdout, to: server.stdin.on("error", () => {}) },
    instructions:
      `This server runs in a Cofferdam sandbox, on a private copy of ${box.workspace}. Files that it changes are not ` +
      `changed for the user or for other tools until the user runs: cofferdam apply ${box.id}`,
    isVisible: (uri) => isShown(pathOf(uri), box.workspace, policy),
    working: blame,
    flush,
    stray: (line) => tell(`the server printed what is no message: ${line}`),
  });

  let failed = false;
  const fail = (error: unknown) => {
    failed = true;
    tell(messageOf(error));
    server.kill("SIGKILL");
  };
  const stop = () => {
    server.kill("SIGTERM");
    setTimeout(() => server.kill("SIGKILL"), GRACE_MS.signalled).unref();
  };
  relay.fromClient().then(() => setTimeout(stop, relay.busy ? GRACE_MS.busy : GRACE_MS.idle).unref(), fail);
  relay
    .fromServer()
    .catch(fail)
    .finally(() => stdout.end());
  return { ...server, stdin, stdout, exited: server.exited.then((code) => (failed ? OUR_FAILURE : code)) };
}
