/** `cofferdam mcp wrap`, started by the official client as MCP clients start their servers. */
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { expect, it } from "vitest";
import { CLI, cli, directory, logOf, on, STATE, startCli } from "../../conformance/harness.ts";
import { textOf } from "../../support/servers/mcp.ts";
import { bundle } from "./bundle.ts";

const FILESYSTEM = realpathSync("node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
const POLL = { timeout: 30_000, interval: 100 };
const WRAP = ["mcp", "wrap", ...on("container")];
const policyWith = (authorization) => join(directory({ "p.json": JSON.stringify({ authorization }) }), "p.json");

async function connect(args, cwd, { state = STATE, launcher = [] } = {}) {
  const [command, ...words] = [...launcher, process.execPath, CLI, ...args];
  const env = { COFFERDAM_HOME: state, XDG_DATA_HOME: directory() };
  const transport = new StdioClientTransport({
    command,
    args: words,
    cwd,
    env,
    stderr: "pipe",
  });
  const output = { stderr: "", errors: [] };
  transport.stderr.on("data", (text) => (output.stderr += text));
  const client = new Client({ name: "test", version: "1" });
  client.onerror = (error) => output.errors.push(error);
  const closed = new Promise((resolve) => (client.onclose = resolve));
  await client.connect(transport);
  return { client, output, close: () => Promise.all([client.close(), closed]) };
}

async function answer(verb) {
  const held = async () => JSON.parse((await cli(["approvals", "--json"])).stdout)[0]?.id;
  await expect.poll(held, POLL).toBeDefined();
  expect((await cli([verb, await held()])).exitCode).toBe(0);
}

it("gates the filesystem server on the default tier, whose writes wait for apply", async () => {
  const workspace = directory({ "a.txt": "first" });
  const policy = policyWith({ allow: [{ mcp: "server-filesystem", tool: "read_*" }] });
  const args = ["mcp", "wrap", "--policy", policy, "--workspace", workspace, "--", FILESYSTEM, workspace];
  const { client, output, close } = await connect(args, "/");
  const call = (name, file, content?) => client.callTool({ name, arguments: { path: join(workspace, file), content } });

  expect((await client.listTools()).tools.map(({ name }) => name)).toContain("write_file");
  expect(textOf(await call("read_text_file", "a.txt"))).toBe("first");
  expect((await Promise.all([call("write_file", "a.txt", "lost"), answer("deny")]))[0].isError).toBe(true);
  await Promise.all([call("write_file", "b.txt", "second"), answer("approve")]);
  expect(textOf(await call("read_text_file", "b.txt"))).toBe("second");
  await close();

  const [apply] = /cofferdam apply \w+/.exec(client.getInstructions());
  expect(output).toEqual({ stderr: expect.stringContaining(apply), errors: [] });
  expect(existsSync(join(workspace, "b.txt"))).toBe(false);
  await cli(apply.split(" ").slice(1));
  expect(["a.txt", "b.txt"].map((name) => readFileSync(join(workspace, name), "utf8"))).toEqual(["first", "second"]);
});

it("starts from /, and names each call as the cause of what the server then does", async () => {
  const script = bundle(`
    import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
    import { notesServer } from "../../support/servers/mcp.ts";
    console.log("Starting up");
    notesServer().connect(new StdioServerTransport());`);
  const flags = [
    "--mount",
    `${directory({ "notes.cjs": script })}:/app`,
    "--policy",
    policyWith({ allow: [{ mcp: "notes" }] }),
  ];
  const { client, output, close } = await connect([...WRAP, ...flags, "--", "node", "/app/notes.cjs"], "/");
  for (const text of ["one.example.test", "two.example.test"])
    await client.callTool({ name: "lookup", arguments: { text } });
  await close();
  expect(output).toEqual({ stderr: expect.stringMatching(/--workspace DIR.*no message: Starting up/s), errors: [] });
  const events = await logOf();
  for (const name of ["one.example.test", "two.example.test"]) {
    const call = { target: "mcp:notes/lookup", actions: [{ input: { text: name } }] };
    for (const kind of ["dns", "exec"]) {
      const { parent } = events.find(({ type, target, argv }) => type === kind && (target ?? argv[1]) === name);
      expect(events[parent - 1]).toMatchObject(call);
    }
  }
});

it("what one server reads holds what another of the same client would send, through a launcher too", async () => {
  const [workspace, state] = [directory({ "a.txt": "first" }), directory()];
  const authorization = {
    allow: [{ mcp: "*" }],
    untrusted: [{ mcp: "mail", tool: "read_*" }],
    sensitive: [{ mcp: "payroll", tool: "read_*" }],
  };
  const policy = join(
    directory({ "p.json": JSON.stringify({ authorization, approvals: { timeout: "1s" } }) }),
    "p.json",
  );
  const server = (name, launcher) =>
    connect([...WRAP, "--name", name, "--policy", policy, "--", FILESYSTEM, workspace], workspace, { state, launcher });
  const [mail, payroll] = await Promise.all([server("mail", []), server("payroll", ["sh", "-c", '"$@"; true', "sh"])]);
  const read = async ({ client }) =>
    textOf(await client.callTool({ name: "read_text_file", arguments: { path: join(workspace, "a.txt") } }));
  expect([await read(mail), await read(mail), await read(payroll)]).toEqual(["first", "first", "first"]);
  expect(await read(mail)).toMatch(/cofferdam/i);
  await Promise.all([mail.close(), payroll.close()]);
});

it("passes the server's exit code, and points at a path that it could not see", async () => {
  const script = join(directory({ "server.sh": "" }), "server.sh");
  const { done } = startCli([...WRAP, "--name", "a", "--", "sh", "-c", 'test -e "$0" || exit 3', script], {
    cwd: directory(),
    input: null,
  });
  expect(await done).toMatchObject({ exitCode: 3, stdout: "", stderr: expect.stringContaining(`needs ${script}`) });
});

it("ends a server that outlives its client", async () => {
  expect(await cli([...WRAP, "--", "sleep", "600"], { cwd: directory() })).toMatchObject({ exitCode: 143, stdout: "" });
});
