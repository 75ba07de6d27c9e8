/** What the API does with bad input. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { jsonFrame } from "../../../src/client/wire/frames.ts";
import { placeOf, ROUTES } from "../../../src/client/wire/routes.ts";
import { encodeFrame, Frame } from "../../../src/isolation/frames.ts";
import { KEY, STATE } from "../harness.ts";
import * as http from "./support.ts";
import { NAMES, PATIENT } from "./support.ts";
import { ask, file, inputFor, server, sh, standing, upload, walk, world } from "./world.ts";

let acme;
beforeAll(async () => {
  acme = await world();
});

test("every route refuses what is malformed, unknown or too large, and the run is unharmed", async () => {
  const before = await standing(acme);
  for (const name of NAMES.filter((each) => each !== "feed")) {
    const { largest = 1 << 20 } = ROUTES[name];
    const bodies = placeOf(ROUTES[name]).inQuery ? [] : ["{", "[]", "null", `${"[".repeat(5000)}${"]".repeat(5000)}`];
    for (const input of [{ ...inputFor(name, acme), other: 1 }, ...bodies]) {
      const { status, body } = await ask("admin", name, acme, input);
      expect([status, body], name).toMatchObject([400, { code: 400, message: expect.any(String) }]);
    }
    if (bodies.length === 0) continue;
    const headers = { "content-length": largest + 1 };
    expect((await http.ask(server.url, KEY, name, { ids: acme, headers })).status, name).toBe(413);
  }
  expect(await standing(acme)).toEqual(before);
});

test.each([
  ["exec", { argv: [] }, 400],
  ["exec", { argv: ["a\0b"] }, 400],
  ["exec", { argv: ["true"], timeout: "soon" }, 400],
  ["exec", { argv: ["true"], parent: 1e9 }, 400],
  ["exec", { argv: ["true"], traceparent: "x" }, 400],
  ["step", { trigger: 1 }, 400],
  ["authorize", { tool: "" }, 400],
  ["allow", { rule: "no rule at all" }, 400],
  ["allow", { rule: "other.example.test" }, 403],
  ["answer", { approved: true, uses: 0 }, 400],
  ["answer", { approved: true, for: "soon" }, 400],
  ["events", { limit: -1 }, 400],
  ["events", { limit: 0 }, 400],
  ["chain", {}, 400],
  ["verify", { anchor: "x" }, 400],
  ["diff", { paths: ["../file"] }, 400],
  ["diff", { paths: ["unchanged"] }, 422],
  ["snapshot", { expires: "soon" }, 400],
  ["fork", { count: 0 }, 400],
  ["fork", { count: 101 }, 400],
  ["create", { template: "none" }, 404],
  ["create", { from: "a", continue: "b" }, 400],
  ["create", { traceparent: "x" }, 400],
  ["create", { policy: { limits: { memory: "1TiB" } } }, 403],
  ["create", { policy: { workspace: { path: "/usr" } } }, 400],
  ["kill", {}, 400],
  ["kill", { all: true, agent: "one" }, 400],
  ["feed", {}, 415],
])("%s with %j is a %i", async (name, input, status) => {
  const reply = await ask("admin", name, acme, input);
  expect(reply.status, reply.text).toBe(status);
});

test("an upload that is cut off, out of order or too large leaves nothing", async () => {
  const workspaces = () => readdirSync(join(STATE, "server/workspaces"));
  const before = workspaces();
  const small = { policy: { limits: { disk: "1MiB" } } };
  const large = [...file("a", "x".repeat(600_000)), ...file("b", "x".repeat(600_000))];
  const uploads = [upload(file("a")).subarray(0, -4), Buffer.concat(file("a")), upload(file("a").reverse())];
  const statuses = [];
  for (const frames of [...uploads, upload(large, small)])
    statuses.push((await ask("admin", "create", {}, frames)).status);
  expect(statuses).toEqual([422, 400, 400, 413]);
  expect(workspaces()).toEqual(before);
});

test("a session that breaks the protocol is cut off alone, and only its own key can feed it", async () => {
  const { run } = acme;
  const { session } = await http.halfOpen(server.url, KEY, run);
  expect((await walk("agent", "feed", { run, session })).status).toBe(404);
  const frames = [jsonFrame(Frame.spawn, { argv: ["cat"] }, 1), encodeFrame(Frame.exit, 1, Buffer.alloc(4))];
  expect((await ask("admin", "feed", { run, session }, Buffer.concat(frames))).status).toBe(400);
  await expect.poll(async () => (await sh(run, "pgrep -x cat")).exitCode, PATIENT).toBe(1);
});
