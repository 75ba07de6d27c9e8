import { join } from "node:path";
import * as modern from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CLI, directory, STATE } from "../conformance/harness.ts";

export const POLL = { timeout: 30_000, interval: 50 };
const INFO = { name: "test", version: "1" };
export const policyFile = (policy) => join(directory({ "p.json": JSON.stringify(policy) }), "p.json");

/** `call` gives a result's structured fields, with all of its text as `said`. */
async function connected(client, transport) {
  await client.connect(transport);
  // The client then checks each result against its tool's schema.
  const { tools } = await client.listTools();
  async function call(name, input = {}, options?) {
    const result = await client.callTool({ name, arguments: input }, undefined, options);
    const said = result.content.map(({ text }) => text).join("\n");
    return { ...result.structuredContent, said, content: result.content, isError: result.isError ?? false };
  }
  return { client, transport, tools, call, sh: (command, more?) => call("run_command", { command, ...more }) };
}

export async function overStdio(args, cwd = "/") {
  const env = { COFFERDAM_HOME: STATE, XDG_DATA_HOME: directory() };
  const command = process.execPath;
  const transport = new StdioClientTransport({ command, args: [CLI, "mcp", ...args], cwd, env, stderr: "pipe" });
  const output = { stderr: "", errors: [] };
  transport.stderr.on("data", (text) => (output.stderr += text));
  const client = new Client(INFO);
  client.onerror = (error) => output.errors.push(error);
  const closed = new Promise((resolve) => (client.onclose = resolve));
  return { ...(await connected(client, transport)), output, close: () => Promise.all([client.close(), closed]) };
}

export function overHttp(url, token, { isModern = false } = {}) {
  const options = { requestInit: { headers: { authorization: `Bearer ${token}` } } };
  if (!isModern) return connected(new Client(INFO), new StreamableHTTPClientTransport(new URL(url), options));
  const client = new modern.Client(INFO, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
  return connected(client, new modern.StreamableHTTPClientTransport(new URL(url), options));
}
