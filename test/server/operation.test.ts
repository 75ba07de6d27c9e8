/** One built server under bad input and too much load, with a sandbox that must come through it all. */
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { RateLimitError, Sandbox, Template } from "e2b";
import { afterEach, beforeAll, describe, expect, test, vi } from "vitest";
import { headersOf, output, raw, soon } from "./e2b/support.ts";
import { CONTAINER, cli, KEY, spawnServer } from "./harness.ts";

const TENANTS = {
  default: {},
  hasty: { rate: { requestsPerSecond: 0.01 } },
  small: { quotas: { running: 1 }, rate: { startsPerMinute: 2 } },
  narrow: { rate: { openRequests: 1 } },
  warm: { pools: { base: 1 }, idle: "300ms" },
};
let server;
let bystander;
const keys = {};

beforeAll(async () => {
  server = await spawnServer({
    listen: { patience: "3s" },
    metrics: { port: 0 },
    capacity: { sandboxes: 6, starting: 1, queue: 1 },
    tenantsTrustEachOther: true,
    tenants: Object.fromEntries(Object.entries(TENANTS).map(([name, each]) => [name, { ceiling: CONTAINER, ...each }])),
  });
  Object.assign(process.env, server.env);
  const make = async (name, tenant = name, role = "agent") => {
    keys[name] = JSON.parse(
      (await cli(["keys", "create", "--tenant", tenant, "--role", role, "--json"], server)).stdout,
    );
  };
  const names = Object.keys(TENANTS).slice(1);
  await Promise.all([...names.map((name) => make(name)), make("overseer", "narrow", "approver")]);
  await vi.waitUntil(isWarm, 30_000);
  bystander = await Sandbox.create({ timeoutMs: 900_000 });
  await bystander.files.write("note", "unharmed");
}, 120_000);

afterEach(async () => {
  expect([await bystander.files.read("note"), await metric("faults_total")]).toEqual(["unharmed", 0]);
  expect(server.output.stderr).toBe("");
});

async function metric(series) {
  const lines = (await (await fetch(server.metricsUrl)).text()).split("\n");
  return Number(lines.find((line) => line.startsWith(`cofferdam_${series} `))?.split(" ")[1]);
}

const isWarm = async () => (await metric('pool_ready{tenant="warm",template="base"}')) === 1;
const create = (options = {}) => server.call("POST", "/v2/sandboxes", options);
const putOff = (status, words) => ({ status, wait: true, message: expect.stringContaining(words) });
const refusal = ({ status, headers, body }) => ({
  status,
  wait: headers.get("retry-after") >= 1,
  message: body.message,
});

/** Sends these bytes and no more, and gives the status. */
async function statusFor(bytes) {
  const socket = connect(new URL(server.url).port, "127.0.0.1");
  socket.write(bytes);
  const [answer] = await once(socket, "data");
  socket.destroy();
  return Number(`${answer}`.split(" ")[1]);
}

describe("bad input", () => {
  test("a malformed or oversized body gets its 4xx, with the cause", async () => {
    const cases = [
      ["{", 400, /not JSON/],
      ["[]", 400, /the request's body/],
      [`${"[".repeat(50_000)}${"]".repeat(50_000)}`, 400, /nested/],
      [{ timeout: -1 }, 400, /timeout/],
      [{ timeout: "60" }, 400, /timeout/],
      [{ timeout: 1e300 }, 400, /timeout/],
      [{ mounts: ["/"] }, 400, /mounts/],
      [{ metadata: { a: 1 } }, 400, /metadata\.a/],
      [{ envVars: { A: "\0" } }, 400, /NUL/],
      [{ network: { allowOut: ["not a host"] } }, 400, /not a host/],
      [{ templateID: "../base" }, 404, /template/],
      [{ metadata: { a: "x".repeat(70_000) } }, 413, /64KiB/],
      [{ metadata: { a: "x".repeat(1_100_000) } }, 413, /1MiB/],
    ];
    for (const [body, code, message] of cases) {
      expect((await create({ body })).body).toMatchObject({ code, message: expect.stringMatching(message) });
    }
    expect((await create({ body: {}, headers: { "content-encoding": "gzip" } })).status).toBe(415);
    expect(await Sandbox.list().nextItems()).toHaveLength(1);
  });

  test("so does a malformed address, query or header", async () => {
    const queries = ["limit=0", "limit=1e3", "state=gone", "nextToken=x", "metadata=a%3D%2525E0", "startedAfter=now"];
    for (const query of queries) {
      expect((await server.call("GET", `/v2/sandboxes?${query}`)).status, query).toBe(400);
    }
    for (const path of ["/none", "/sandboxes/%00", "/sandboxes/%E0", "/sandboxes/..%2F.."]) {
      expect((await server.call("GET", path)).body, path).toMatchObject({ code: 404 });
    }
    const headers = { ...headersOf(bystander), "e2b-sandbox-port": "65536" };
    expect((await server.call("GET", "/health", { headers })).status).toBe(400);
    expect((await raw(`${server.url}/healthz`, { headers: { host: "rebound.example.test" } })).status).toBe(421);
  });

  test("so does what is no HTTP, too large to be read, or too slow", async () => {
    const post = `POST /v2/sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: ${KEY}\r\n`;
    const piece = `10000\r\n${" ".repeat(0x10000)}\r\n`;
    const requests = [
      "hello\r\n\r\n",
      `${post}X-Long: ${"x".repeat(20_000)}\r\n\r\n`,
      `${post}Content-Length: 1000000000000\r\n\r\n`,
      `${post}Transfer-Encoding: chunked\r\n\r\n${piece.repeat(17)}`,
      `${post}Content-Length: 2\r\n\r\n{`,
      post,
    ];
    expect(await Promise.all(requests.map(statusFor))).toEqual([400, 431, 413, 413, 408, 408]);
  });

  test("a connection serves the next request after an upload that was refused halfway", async () => {
    const lines = Object.entries({ host: "localhost", ...headersOf(bystander) }).map((pair) => pair.join(": "));
    const head = (line, ...more) => [`${line} HTTP/1.1`, ...lines, ...more, "\r\n"].join("\r\n");
    const socket = connect(new URL(server.url).port, "127.0.0.1");
    socket.write(head("POST /files?path=/usr/refused", "content-length: 5000000") + "x".repeat(5_000_000));
    socket.write(head("GET /files?path=note", "connection: close"));
    expect(await text(socket)).toMatch(/^HTTP\S+ 403.*HTTP\S+ 200.*unharmed/s);
  });
});

describe("load", () => {
  test("a tenant's rate and quota are a 429 with Retry-After", async () => {
    const list = () => server.call("GET", "/v2/sandboxes", { key: keys.hasty.secret });
    expect([(await list()).status, refusal(await list())]).toEqual([200, putOff(429, "requests a second")]);
    const key = keys.small.secret;
    const [first, second, third] = [await create({ key }), await create({ key }), await create({ key })];
    expect([second, third].map(refusal)).toEqual([putOff(429, "quota (running: 1)"), putOff(429, "starts a minute")]);
    await Sandbox.kill(first.body.sandboxID, { apiKey: key });
    expect(await metric('requests_total{tenant="small",status="429"}')).toBeGreaterThan(0);
  });

  test("open requests are bounded, and a revoked key's are cut", async () => {
    const { secret: key, id } = keys.narrow;
    const sandbox = await Sandbox.create({ apiKey: key });
    const open = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
    expect(refusal(await server.call("GET", "/v2/sandboxes", { key }))).toEqual(putOff(429, "requests open"));
    await expect(sandbox.commands.run("true")).rejects.toThrow(RateLimitError);
    const kill = () => server.call("POST", "/api/v1/kill", { key: keys.overseer.secret, body: { agent: "nobody" } });
    expect((await kill()).status, "the kill switch has room of its own").toBe(200);
    await cli(["keys", "revoke", id], server);
    await expect(open.wait()).rejects.toThrow();
    await expect(sandbox.files.read("note")).rejects.toThrow(/revoked/);
    await cli(["kill", "--tenant", "narrow"], server);
  });

  test("a full queue and a full server are a 503 with Retry-After, and pass", async () => {
    const burst = await Promise.all(Array.from({ length: 6 }, () => create()));
    expect(burst.map(refusal)).toContainEqual(putOff(503, "waiting to start"));
    const made = burst.filter(({ status }) => status === 201);
    while (made.length < 4) made.push(await create());
    expect(made.map(({ status }) => status)).toEqual([201, 201, 201, 201]);
    expect(refusal(await create())).toEqual(putOff(503, "as many sandboxes as it can"));
    for (const { body } of made) await Sandbox.kill(body.sandboxID);
    expect(await (await Sandbox.create()).kill()).toBe(true);
  });
});

test("a pool serves each sandbox once, and an idle one sleeps until it is used", async () => {
  const options = { apiKey: keys.warm.secret, metadata: { any: "thing" }, envs: { OWN: "first" } };
  const first = await Sandbox.create(options);
  expect(await output(first, "echo $OWN | tee note")).toBe("first\n");
  await soon(isWarm).toBe(true);
  const second = await Sandbox.create({ apiKey: options.apiKey });
  expect(await output(second, "ls; echo $OWN")).toBe("\n");
  expect(await metric('start_seconds_count{tenant="warm",source="pool"}')).toBe(2);

  await soon(() => metric('usage{tenant="warm",quota="paused"}')).toBe(2);
  expect([(await first.getInfo()).state, await first.files.read("note")]).toEqual(["running", "first\n"]);
  expect((await server.call("GET", "/metrics")).status).toBe(404);
});

test("SIGHUP takes over new templates and tenants, and keeps the old ones if the file has a fault", async () => {
  const { tenants, ...rest } = JSON.parse(readFileSync(server.file, "utf8"));
  const reload = async (config, words) => {
    writeFileSync(server.file, JSON.stringify({ ...rest, ...config }));
    server.child.kill("SIGHUP");
    await soon(() => server.output.stderr).toContain(words);
    server.output.stderr = "";
    return [await Template.exists("added"), (await server.call("GET", "/snapshots", { key: keys.warm.secret })).status];
  };
  const changed = { tenants: { default: tenants.default }, templates: { added: {} } };
  expect(await reload({ ...changed, drian: "1s" }, "was not taken over")).toEqual([false, 200]);
  expect(await reload(changed, "read the configuration again")).toEqual([true, 401]);
  await soon(async () => JSON.parse((await cli(["ps", "--json"], server)).stdout)).toHaveLength(1);
});
