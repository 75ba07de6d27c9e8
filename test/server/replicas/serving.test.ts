/** Two replicas that are both well. Sandboxes are made on `a` and used through `b`. */
import { createHmac, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { createServer as createListener } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { connect } from "node:tls";
import { Sandbox } from "e2b";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import WebSocket from "ws";
import { Sandbox as Ours } from "../../../dist/index.js";
import { Copies } from "../../../src/server/replicas/copies.ts";
import { openPostgres, readAddress } from "../../../src/server/store/postgres.ts";
import { openDatabase } from "../../../src/server/store/sqlite.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { listen } from "../../support/upstream.ts";
import { output, raw, soon } from "../e2b/support.ts";
import { CONTAINER, cli, directory, KEY, serve } from "../harness.ts";
import { PASSWORD, REPLICAS, SECRET, startShared } from "./support.ts";

let shared;
let a;
let b;
const on = (replica, ...args) => cli(args, { home: replica.home, env: replica.variables });
const json = async (...args) => JSON.parse((await on(...args, "--json")).stdout);
const through = (replica, { sandboxId }) => Sandbox.connect(sandboxId, replica.e2b);
const endingOf = async (run) => (await b.eventsOf(run)).find(({ type }) => type === "run.end")?.ending;

beforeAll(async () => {
  const small = { ceiling: CONTAINER, quotas: { running: 1 } };
  shared = await startShared({ tenantsTrustEachOther: true, tenants: { small } });
  // Both find an empty database.
  [a, b] = await Promise.all([shared.start(), shared.start()]);
}, 120_000);

describe("E2B's package, through the other replica", () => {
  let sandbox;
  beforeAll(async () => {
    sandbox = await through(b, await a.create("minted"));
  });

  test("runs commands with input, moves files both ways, and follows signed URLs", async () => {
    expect(await shared.sql(`select home from sandboxes where id = '${sandbox.sandboxId}'`)).toBe(a.replica);
    const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
    await cat.sendStdin("early");
    await soon(() => cat.stdout).toBe("early");
    await cat.kill();
    const bytes = randomBytes(3 << 20);
    await sandbox.files.write("large", new Blob([bytes]));
    expect(bytes.equals(await sandbox.files.read("large", { format: "bytes" }))).toBe(true);
    const body = new FormData();
    body.set("file", new Blob(["signed"]), "note");
    expect((await fetch(await sandbox.uploadUrl("note"), { method: "POST", body })).status).toBe(200);
    expect(await (await fetch(await sandbox.downloadUrl("note"))).text()).toBe("signed");
  });

  test("reaches a port by HTTP and WebSocket, only with the token", async () => {
    const script = `require("http").createServer((request, response) => request.pipe(response)).on("upgrade", ({ headers }, socket) => {
      const accept = crypto.hash("sha1", headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11", "base64");
      socket.write("HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: upgrade\\r\\nSec-WebSocket-Accept: " + accept + "\\r\\n\\r\\n");
      socket.once("data", (frame) => socket.write(Buffer.of(0x81, 1, frame[6] ^ frame[2]))).on("error", () => {});
    }).listen(3000, () => console.log("up"))`;
    const listener = await sandbox.commands.run(`${process.execPath} -e "$CODE"`, {
      background: true,
      envs: { CODE: script },
    });
    await soon(() => listener.stdout).toBe("up\n");
    const routed = { "e2b-sandbox-id": sandbox.sandboxId, "e2b-sandbox-port": 3000 };
    const headers = { ...routed, "e2b-traffic-access-token": sandbox.trafficAccessToken };
    expect(await raw(b.url, { method: "POST", body: "sent", headers })).toMatchObject({ status: 200, text: "sent" });
    expect((await raw(b.url, { headers: routed })).status).toBe(401);
    const socket = new WebSocket(b.url, { headers });
    await once(socket, "open");
    socket.send("x");
    expect(`${(await once(socket, "message"))[0]}`).toBe("x");
    socket.terminate();
    await listener.kill();
  });

  test("has a held action answered there", async () => {
    const posting = output(sandbox, `curl -sS -X POST ${shared.api.url}/held`);
    const [{ id }] = await vi.waitUntil(async () => {
      const { held } = (await b.api("GET", "/approvals")).body;
      return held.length > 0 && held;
    }, 30_000);
    expect(shared.api.requests).toEqual([]);
    expect((await b.api("POST", `/approvals/${id}`, { approved: true })).status).toBe(200);
    expect(await posting).toBe("ok");
    expect((await a.api("POST", `/approvals/${id}`, { approved: true })).status).toBe(409);
  });

  test("lists, snapshots, pauses and ends", async () => {
    await sandbox.files.write("note", "saved");
    const { snapshotId } = await sandbox.createSnapshot();
    const copy = await b.create(snapshotId);
    expect(await copy.files.read("note")).toBe("saved");
    await copy.pause();
    const listed = await Sandbox.list(b.e2b).nextItems();
    expect(listed).toMatchObject([{ state: "paused" }, { sandboxId: sandbox.sandboxId }]);
    expect(await output(await through(b, copy), "cat note")).toBe("saved");
    expect(await Promise.all([copy.kill(), sandbox.kill(), Sandbox.deleteSnapshot(snapshotId, b.e2b)])).toEqual([
      true,
      true,
      true,
    ]);
    expect(await Sandbox.list(a.e2b).nextItems()).toEqual([]);
  });
});

test("our own client works behind a balancer that sends each request to the next replica", async () => {
  let requests = 0;
  const balancer = await listen(
    createServer((incoming, outgoing) => {
      const { method, url, headers } = incoming;
      const onward = request([a, b][requests++ % 2].url + url, { method, headers, agent: false }, (answer) => {
        outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
        pipeline(answer, outgoing, () => {});
      });
      pipeline(incoming, onward, () => {});
      onward.flushHeaders();
    }),
  );
  onTestFinished(balancer.close);
  vi.stubEnv("COFFERDAM_API_KEY", KEY);
  const path = directoryWith({ note: "1\n" });
  const box = await Ours.create({ workspace: { path }, server: `http://127.0.0.1:${balancer.port}` });
  expect(await box.exec(["sh", "-c", "cat note; echo 2 >>note"])).toMatchObject({ exitCode: 0, stdout: "1\n" });
  await box.apply();
  expect(readFileSync(join(path, "note"), "utf8")).toBe("1\n2\n");
  await box.close();
  for (const replica of [a, b]) {
    expect(await replica.verify(box.id)).toMatchObject({ intact: true, status: "ended" });
    expect((await replica.api("GET", "/runs?all=true")).body.filter(({ id }) => id === box.id)).toHaveLength(1);
  }
});

test("a quota holds across replicas, a tenant stays apart, and a key that one revokes is cut off on both", async () => {
  const { id, secret: key } = await json(a, "keys", "create", "--tenant", "small", "--role", "admin");
  const made = await Promise.all([a, b, a, b].map(({ call }) => call("POST", "/v2/sandboxes", { key, body: {} })));
  expect(made.map(({ status }) => status).sort()).toEqual([201, 429, 429, 429]);
  const { sandboxID } = made.find(({ status }) => status === 201).body;
  const streams = [];
  for (const { call, api, e2b } of [a, b]) {
    expect((await call("GET", `/sandboxes/${sandboxID}`)).status).toBe(404);
    expect((await api("POST", "/kill", { run: sandboxID })).status).toBe(404);
    expect((await call("GET", "/sandboxes/%00", { key })).status).toBe(404);
    const sandbox = await Sandbox.connect(sandboxID, { ...e2b, apiKey: key });
    streams.push(await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 }));
  }
  await on(b, "keys", "revoke", id);
  for (const stream of streams) await expect(stream.wait()).rejects.toThrow();
  for (const { call } of [a, b]) expect((await call("GET", "/v2/sandboxes", { key })).status).toBe(401);
});

describe("what is ordered on one replica reaches the other", () => {
  const startAs = (agent) => b.api("POST", "/runs", { policy: { agent } });

  test("cofferdam revoke, and its undoing", async () => {
    const { id } = (await startAs("fixer")).body;
    await on(a, "revoke", "--agent", "fixer");
    await soon(() => endingOf(id)).toBe("revoked");
    expect((await startAs("fixer")).body.message).toMatch(/revoked/);
    await on(a, "revoke", "--agent", "fixer", "--undo");
    await soon(async () => (await startAs("fixer")).status).toBe(200);
  });

  test("cofferdam kill, for that agent alone; and a client's kill, which spares the operator's own run", async () => {
    const [doomed, spared] = (await Promise.all(["doomed", "spared"].map(startAs))).map(({ body }) => body.id);
    const own = on(
      b,
      "run",
      "--profile",
      "trusted",
      "--workspace",
      directory(),
      "--agent",
      "spared",
      "--",
      "sleep",
      "600",
    );
    await on(a, "kill", "--agent", "doomed");
    await soon(() => endingOf(doomed)).toBe("killed");
    const live = async () => (await json(b, "ps")).filter(({ agent }) => agent === "spared");
    await soon(live).toHaveLength(2);
    expect((await a.api("POST", "/kill", { agent: "spared" })).body).toMatchObject([
      { id: spared, forced: false, problems: [] },
    ]);
    expect(await live()).toHaveLength(1);
    await on(b, "kill", "--agent", "spared");
    expect((await own).exitCode).toBe(137);
  });

  test("a kill that names a paused sandbox", async () => {
    const sandbox = await a.create();
    await sandbox.pause();
    const saved = () => readdirSync(join(a.home, "snapshots"));
    expect(saved()).toHaveLength(1);
    expect((await b.api("POST", "/kill", { run: sandbox.sandboxId })).body).toHaveLength(1);
    await expect(through(a, sandbox)).rejects.toThrow(/not found/);
    await soon(saved).toEqual([]);
  });
});

test("pruning a log removes its copy, and no other", async () => {
  vi.stubEnv("COFFERDAM_HOME", a.home).stubEnv("DATABASE", shared.url());
  const database = await openPostgres("env:DATABASE");
  onTestFinished(() => vi.unstubAllEnvs() && database.destroy());
  // A replica's own looks only every ten minutes.
  const copies = new Copies({ database, home: a.replica });
  const sandbox = await a.create();
  const run = await a.runOf(sandbox);
  copies.expect(run);
  await sandbox.kill();
  const copied = async () => (await shared.sql("select distinct run from events order by run")).split("\n");
  const before = await copied();
  expect(before).toContain(run);
  await on(a, "log", "prune", run);
  await copies.tidy();
  expect(await copied()).toEqual(before.filter((other) => other !== run));
});

test("a replica's own port admits only who knows the secret", async () => {
  const [id, port] = (await shared.sql(`select id, port from replicas where home = '${a.replica}'`)).split("|");
  const greet = async (secret) => {
    const psk = createHmac("sha256", secret)
      .update(JSON.stringify(["hop", id, "call"]))
      .digest();
    const options = { ciphers: "TLS_AES_128_GCM_SHA256", pskCallback: () => ({ identity: "call", psk }) };
    const socket = connect(Number(port), "127.0.0.1", { ...options, rejectUnauthorized: false });
    socket.write("POST /ping HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n[]");
    return `${await once(socket, "data").finally(() => socket.destroy())}`;
  };
  expect(await greet(SECRET), "the control").toMatch(/^HTTP\/1.1 200/);
  await expect(greet(`${SECRET}2`)).rejects.toThrow(/alert/);
  expect(await shared.sql("select * from settings")).not.toContain(SECRET);
});

test("both databases have the same tables and columns", async () => {
  vi.stubEnv("DATABASE", shared.url());
  const [embedded, remote] = await Promise.all(
    [openDatabase(), openPostgres("env:DATABASE")].map(async (opening) => {
      const database = await opening;
      const tables = await database.introspection.getTables().finally(() => database.destroy());
      return tables
        .flatMap(({ name, columns }) => columns.map((each) => `${name}.${each.name} ${each.isNullable}`))
        .sort();
    }),
  );
  expect(remote).toContain("events.line false");
  expect(remote).toEqual(embedded);
});

describe("a replica does not start", () => {
  const refusal = async (env, config = { replicas: REPLICAS }) => {
    const all = { COFFERDAM_HOME: directory(), DATABASE: shared.url(), SHARED: SECRET, ...env };
    for (const [name, value] of Object.entries(all)) vi.stubEnv(name, value);
    const message = await serve(config).then(
      ({ close }) => close(),
      ({ message }) => message,
    );
    vi.unstubAllEnvs();
    expect(`${message}`).not.toContain(PASSWORD);
    return message;
  };

  test("with another secret, or a short one", async () => {
    expect(await refusal({ SHARED: `${SECRET}2` })).toMatch(/not the one that this database was first used with/);
    expect(await refusal({ SHARED: "short" })).toMatch(/under 32 characters/);
  });

  test("with a database that hangs up, refuses the login, or shows an unknown certificate", async () => {
    const rude = await listen(createListener((socket) => socket.destroy()));
    onTestFinished(rude.close);
    expect(await refusal({ DATABASE: shared.url(rude.port) })).toMatch(/^cannot use the database in .*DATABASE: \w/);
    expect(await refusal({ DATABASE: shared.url().replace("@", "2@") })).toMatch(/password authentication failed/);
    expect(await refusal({ DATABASE: shared.url().replace(/&.*/, "") })).toMatch(/certificate/);
  });

  test("with an address that is no URL, or that would be reached in the clear", async () => {
    const read = (text) => vi.stubEnv("DATABASE", text) && readAddress("env:DATABASE");
    await expect(read(`password=${PASSWORD}`)).rejects.toThrow(/is no PostgreSQL URL/);
    for (const rest of ["db.example.test/x", "localhost/x?host=db.example.test", "db.example.test/x?sslmode="]) {
      await expect(read(`postgres://${rest}`)).rejects.toThrow(/in the clear/);
    }
    await expect(read("postgres://db.example.test/x?sslmode=verify-full")).resolves.toBeDefined();
  });

  test("in a state directory that belongs to another database, whose work it would take for leftovers", async () => {
    const [alone, joined] = [directory(), directory()];
    expect(await refusal({ COFFERDAM_HOME: alone }, {}), "the control").toBeUndefined();
    expect(await refusal({ COFFERDAM_HOME: alone })).toMatch(/holds the state of a server with the embedded database/);
    expect(await refusal({ COFFERDAM_HOME: joined }), "the control").toBeUndefined();
    expect(await refusal({ COFFERDAM_HOME: joined }, {})).toMatch(/holds the state of a replica/);
    await shared.postgres.sql("create database other owner fleet");
    const other = shared.url().replace("/fleet?", "/other?");
    expect(await refusal({ COFFERDAM_HOME: joined, DATABASE: other })).toMatch(/a replica of another database/);
  });
});
