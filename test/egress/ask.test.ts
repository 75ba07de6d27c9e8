import { once } from "node:events";
import { expect, test } from "vitest";
import { eventually, received, startGateway, tcpServer, upstream } from "./gateway.ts";

async function start({ protocol, allow = "GET", ask = "POST,DELETE", caps } = {}) {
  const api = await upstream({ protocol });
  const rules = {
    allow: [`${allow} ${api.authority}`.trim()],
    ask: [ask.includes("HOST") ? ask.replace("HOST", api.authority) : `${ask} ${api.authority}`],
  };
  return { api, box: await startGateway({ ...api.egress, ...rules }, { caps }) };
}

test.each(["https", "h2"])(
  "a request over %s is held unsent, shown whole, and sent once when approved",
  async (protocol) => {
    const { api, box } = await start({ protocol });
    const answered = box.curl(
      `${api.url}/orders?rush=1`,
      "-H",
      "x-note: hi",
      "-d",
      "item=7",
      protocol === "h2" ? "--http2" : "--http1.1",
    );
    const held = await box.held();
    expect(held.shown).toMatchObject({ request: `POST ${api.url}/orders?rush=1`, body: "item=7" });
    expect(held.shown.headers).toContain("x-note: hi");
    expect(api.connections()).toBe(0);
    expect((await box.request(`${api.url}/other`)).text).toBe("ok");
    held.answer(true);
    expect((await answered).stdout).toBe("ok");
    expect(api.requests.map(({ method, body }) => method + body)).toEqual(["GET", "POSTitem=7"]);
    const [ask, , allow] = box.egress();
    expect([ask.decision, allow.decision, allow.path]).toEqual(["ask", "allow", "/orders"]);
    expect(box.events[allow.parent - 1]).toMatchObject({ type: "approval", parent: ask.seq });
    expect(JSON.stringify(box.events)).not.toMatch(/item=7|rush/);
  },
);

test("a denied request gets a 403, and the next one is asked about again", async () => {
  const { api, box } = await start();
  for (const approved of [true, false]) {
    const answered = box.request(`${api.url}/a`, { method: "DELETE" });
    (await box.held()).answer(approved);
    expect((await answered).status).toBe(approved ? 200 : 403);
  }
  expect(api.requests).toHaveLength(1);
});

test.each([
  ["/ADMIN/x", {}],
  ["/x/..;/admin/x", {}],
  ["/admin/x", { "x-http-method-override": "GET" }],
])("ask beats allow for %s", async (path, headers) => {
  const { api, box } = await start({ allow: "", ask: "HOST/admin/**" });
  const request = await box.open(api.url, { path, headers });
  const answered = once(request.end(), "response");
  (await box.held()).answer(false);
  expect((await answered)[0].statusCode).toBe(403);
  expect((await box.request(`${api.url}/x`)).status).toBe(200);
});

test("an ask rule opens only what it names", async () => {
  const { api, box } = await start({ ask: "POST HOST/a" });
  for (const [method, path] of [
    ["PUT", "/a"],
    ["POST", "/A"],
  ]) {
    expect((await box.request(api.url + path, { method })).status).toBe(403);
  }
  expect(box.egress().map(({ decision }) => decision)).toEqual(["deny", "deny"]);
});

test("a client that leaves withdraws its request", async () => {
  const { api, box } = await start();
  const request = (await box.open(api.url, { method: "POST" })).on("error", () => {}).end("x");
  const held = await box.held();
  request.destroy();
  await eventually(() => expect(box.authorization.approvals.list()).toEqual([]));
  expect(() => held.answer(true)).toThrow();
  expect(api.connections()).toBe(0);
});

test("a body that cannot be shown first is refused", async () => {
  const { api, box } = await start({ caps: { shownBody: 1000, shownBodyTime: 200 } });
  expect((await box.request(api.url, { method: "POST", body: "x".repeat(300_000) })).status).toBe(413);
  const endless = await box.open(api.url, { method: "POST" });
  endless.write("a harmless start");
  expect((await once(endless, "response"))[0].statusCode).toBe(403);
  expect(box.refusals()[1].reason).toContain("does not end");
  expect(api.connections()).toBe(0);
});

test("a connection under a tcp:// rule is dialled only once approved", async () => {
  const server = await tcpServer((socket) => socket.pipe(socket));
  const box = await startGateway({ ...server.egress, allow: [], ask: server.egress.allow });
  for (const approved of [false, true]) {
    const socket = await box.connect(`tcp://${server.authority}`);
    const heard = received(socket.end("ping"));
    const held = await box.held();
    expect(server.connections()).toBe(0);
    held.answer(approved);
    expect(await heard).toMatch(approved ? /^ping$/ : /refused/);
  }
  const leaving = await box.connect(`tcp://${server.authority}`);
  await box.held();
  leaving.destroy();
  await eventually(() => expect(box.authorization.approvals.list()).toEqual([]));
});
