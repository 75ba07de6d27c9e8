/** Servers for tests: one in the test's process, from the source, or the built command in a process of its own. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, vi } from "vitest";
import { Allowance } from "../../src/server/allowance.ts";
import { resolveConfig } from "../../src/server/config.ts";
import { callerOf } from "../../src/server/http/auth.ts";
import { startServer } from "../../src/server/index.ts";
import { removeTree } from "../../src/state/workspace/helper.ts";

export const CLI = fileURLToPath(new URL("../../dist/cofferdam.cjs", import.meta.url));
/** The first key of every server here: an admin of its first tenant. */
export const KEY = `e2b_${"0123456789".repeat(4)}`;
/** A ceiling that puts sandboxes on the container tier. Without one, they run on gVisor. */
export const CONTAINER = { profile: "trusted" };

const scratch = realpathSync(mkdtempSync(join(tmpdir(), "cofferdam-server-")));
/** A new directory, which goes when the test file ends. */
export const directory = () => mkdtempSync(join(scratch, "dir-"));
/** The state directory of `serve` and `cli`. The conformance harness has set one, if the file imports that first. */
export const STATE = process.env.COFFERDAM_HOME?.includes("cofferdam-test-") ? process.env.COFFERDAM_HOME : directory();
process.env.COFFERDAM_HOME = STATE;
const stops = [];

/** `call("POST", "/path", { body, key, headers })` gives `{ status, headers, text, body }`. `key: null` sends none. */
function client(url) {
  const call = async (method, path, { body = undefined, key = KEY, headers = {} } = {}) => {
    const response = await fetch(url + path, {
      method,
      headers: { ...(key && { "x-api-key": key }), "content-type": "application/json", ...headers },
      body: body === undefined || typeof body === "string" ? body : JSON.stringify(body),
    });
    const text = await response.text();
    const isJson = text && response.headers.get("content-type")?.startsWith("application/json");
    return { status: response.status, headers: response.headers, text, body: isJson ? JSON.parse(text) : undefined };
  };
  /** `e2b` are options for the `e2b` package, and `env` the three variables that do the same. */
  const e2b = { apiUrl: url, sandboxUrl: url, apiKey: KEY };
  return { call, e2b, env: { E2B_API_URL: url, E2B_SANDBOX_URL: url, E2B_API_KEY: KEY } };
}

/**
 * Starts a server in this process, on a free port, until `close` or the end of the file. Only one can run at a time.
 * `config` is as in the file. Its default is one tenant on the container tier.
 */
export async function serve(config = {}) {
  const input = { drain: "1ms", tenants: { default: { ceiling: CONTAINER } }, ...config };
  const server = await startServer(resolveConfig({ ...input, listen: { port: 0, ...config.listen } }), { apiKey: KEY });
  const [first] = server.config.tenants.keys();
  /** Makes a key, and gives its secret. */
  const key = async (role = "agent", tenant = first) => (await server.keys.create({ tenant, role })).secret;
  /** For calling the fleet without a request. */
  const caller = (role = "admin", tenant = first, signal = new AbortController().signal) =>
    callerOf({ id: "test", role, name: "" }, server.config.tenants.get(tenant), signal, new Allowance(Infinity));
  let isOpen = true;
  const close = () => {
    isOpen = false;
    return server.close();
  };
  stops.push(async () => {
    if (!isOpen) return;
    // A drain would save each of them.
    for (const { id, tenant } of server.fleet.held())
      await server.fleet.end(caller("admin", tenant), id).catch(() => {});
    await close();
  });
  return { ...server, ...client(server.url), key, caller, close };
}

function start(args, { home = STATE, env = {} }) {
  const child = spawn(process.execPath, [CLI, ...args], { env: { ...process.env, COFFERDAM_HOME: home, ...env } });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  const done = once(child, "close").then(([exitCode, signal]) => ({ exitCode, signal, ...output }));
  stops.push(() => child.kill("SIGKILL") && done);
  return { child, output, done };
}

/** Runs the built command to its end. */
export const cli = (args, options = {}) => start(args, options).done;

/** Starts the built `cofferdam serve`, by default with a state directory of its own. Run `quick` or the build first. */
export async function spawnServer(config = {}, { home = directory(), env = {}, args = [] } = {}) {
  const file = join(directory(), "server.json");
  writeFileSync(file, JSON.stringify({ tenants: { default: { ceiling: CONTAINER } }, ...config }));
  const flags = ["serve", "--config", file, "--port", "0", "--json", ...args];
  const started = start(flags, { home, env: { COFFERDAM_API_KEY: KEY, ...env } });
  const { child, output, done } = started;
  await vi.waitUntil(() => output.stdout.includes("\n") || child.exitCode !== null, 50_000);
  if (child.exitCode !== null) throw new Error((await done).stderr);
  const announced = JSON.parse(output.stdout);
  // Its sandboxes die with it, and this takes away what they leave.
  stops.splice(-1, 0, () => cli(["ps"], { home }));
  return { ...started, ...announced, ...client(announced.url), home, file };
}

afterAll(async () => {
  for (const stop of stops.splice(0).reverse()) await stop();
  await removeTree(scratch);
});
