import { Agent, request } from "undici";
import { expect, it } from "vitest";
import { cli, directory, on, startCli } from "../conformance/harness.ts";
import { overHttp, POLL, policyFile } from "./support.ts";

const TOKEN = "made-up-token-for-a-test";
const INITIALIZE = JSON.stringify({
  ...{ jsonrpc: "2.0", id: 1, method: "initialize" },
  params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "test", version: "1" } },
});
const runOf = ({ said }) => /run (\w{12})/.exec(said)[1];

async function serve(args, env = {}) {
  const server = startCli(["mcp", "--http", "--json", ...on("container"), ...args], { cwd: directory(), env });
  const { url, token = TOKEN } = JSON.parse(await server.until(/\n/));
  async function stop() {
    server.child.kill();
    expect((await server.done).exitCode).toBe(0);
  }
  return { ...server, url, token, stop, connect: (options?) => overHttp(url, token, options) };
}

it("guards the port, gives each session a sandbox up to a bound, and gives none after a kill", async () => {
  const { url, connect, output, stop } = await serve(["--sessions", "2"], { COFFERDAM_MCP_TOKEN: TOKEN });
  const usual = {
    authorization: `Bearer ${TOKEN}`,
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
  };
  async function statusOf(headers, body = INITIALIZE) {
    // A body that is too large costs its connection, which no other request may then share.
    const response = await request(url, {
      dispatcher: new Agent(),
      method: "POST",
      headers: { ...usual, ...headers },
      body,
    });
    await response.body.dump();
    return response.statusCode;
  }
  expect(await statusOf({})).toBe(200);
  expect(await statusOf({ authorization: undefined })).toBe(401);
  expect(await statusOf({ authorization: `Bearer ${TOKEN}x` })).toBe(401);
  expect(await statusOf({ host: "rebound.example.test" })).toBe(403);
  expect(await statusOf({ origin: "http://localhost:3000" })).toBe(403);
  expect(await statusOf({ "mcp-session-id": "/mcp" })).toBe(404);
  expect(await statusOf({ "content-type": "text/plain" })).toBe(415);
  expect(await statusOf({}, "{")).toBe(400);
  expect(await statusOf({}, INITIALIZE.padEnd(17 << 20))).toBe(413);

  const [one, two, three] = await Promise.all([connect(), connect({ isModern: true }), connect()]);
  await one.sh("touch one");
  const run = runOf(await two.sh("touch two"));
  expect([(await one.sh("ls")).stdout, (await two.sh("ls; printenv COFFERDAM_MCP_TOKEN")).stdout]).toEqual([
    "one\n",
    "two\n",
  ]);
  expect((await three.sh("true")).said).toContain("its 2 sandboxes already");
  await one.transport.terminateSession();
  expect((await three.sh("ls")).said).toContain("exited with 0");

  await cli(["kill", run]);
  expect((await two.sh("true")).said).toContain("has ended (killed)");
  const again = await connect();
  expect((await again.sh("true")).said).toContain(`no new sandbox starts, since run ${run} was killed`);
  await Promise.all([one, two, three, again].map(({ client }) => client.close()));
  await stop();
  expect(output.stdout + output.stderr).not.toContain(TOKEN);
});

it("ends an idle session and keeps its work, but lets no client leave a freeze behind", async () => {
  const policy = policyFile({ tripwires: { rules: [{ when: { decision: "deny" }, action: "freeze" }] } });
  const { url, token, connect, until, stop } = await serve(["--idle", "1s", "--policy", policy]);
  // Without a session id, a slow test cannot find its session gone.
  const client = await connect({ isModern: true });
  const first = await client.sh("echo kept > f; sleep 1.2");
  expect(first.exitCode).toBe(0);
  await until(/"ending":"closed"/, "stderr");
  expect((await cli(["diff", runOf(first)])).stdout).toContain("+kept");

  const frozen = await client.sh("curl -s refused.example.test; sleep 600");
  expect(frozen.said).toMatch(/A new sandbox has started.*The sandbox is paused/s);
  const other = await overHttp(`${url}/other`, token, { isModern: true });
  await expect.poll(async () => (await other.sh("true")).said, POLL).toContain(`run ${runOf(frozen)} is paused`);
  await Promise.all([client, other].map((one) => one.client.close()));
  await stop();
});
