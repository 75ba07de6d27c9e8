import { vi } from "vitest";
import { jsonFrame, Wire } from "../../../src/client/wire/frames.ts";
import { entryFrame } from "../../../src/client/wire/tree.ts";
import { encodeFrame } from "../../../src/isolation/frames.ts";
import { CONTAINER, KEY, serve } from "../harness.ts";
import * as http from "./support.ts";
import { PATIENT } from "./support.ts";

process.env.ACME_KEY = "made-up-key-of-acme-0123456789";

export const ceiling = {
  ...CONTAINER,
  egress: { allow: ["acme.example.test"] },
  credentials: { ACME_KEY: { from: "env:ACME_KEY", hosts: ["acme.example.test"] } },
  authorization: { allow: [{ tool: "read" }], ask: [{ tool: "deploy" }] },
};
const tenants = { acme: { ceiling, images: ["acme-image"] }, rival: { ceiling: CONTAINER } };
export const server = await serve({ tenantsTrustEachOther: true, tenants });
export const keys = { admin: KEY, rival: await server.key("admin", "rival") };
for (const role of ["viewer", "agent", "approver"]) keys[role] = await server.key(role, "acme");

export const ask = (who, name, ids?, input?) => http.ask(server.url, keys[who], name, { ids, input });
export const must = (who, name, ids?, input?) => http.must(server.url, keys[who], name, { ids, input });
export const sh = (run, script) => must("admin", "exec", { run }, { argv: ["sh", "-c", script] });
export const NOWHERE = {
  run: "0".repeat(12),
  snapshot: "1".repeat(12),
  approval: "2".repeat(32),
  session: "3".repeat(32),
};

/** Asks for a tool call that is held. `verdict` settles once it has been answered. */
export async function hold(run, who = "admin") {
  const verdict = ask(who, "authorize", { run }, { tool: "deploy" });
  const held = () => must("admin", "approvals", {}, { run }).then((reply) => reply.held[0]?.id);
  return { approval: await vi.waitUntil(held, PATIENT), verdict };
}

/** A live run of acme's, with work, a snapshot, a held action and a session. */
export async function world() {
  const { id: run, sandbox } = await must("admin", "create", {}, { policy: { agent: "acme-agent" } });
  await sh(run, "echo acme-work > file");
  const { id: snapshot } = await must("admin", "snapshot", { run });
  const { session } = await http.halfOpen(server.url, KEY, run);
  return { run, sandbox, snapshot, session, ...(await hold(run)) };
}

export const EVERYONE = ["viewer", "agent", "approver", "admin"];
const RUNNERS = ["agent", "admin"];
const OVERSEERS = ["approver", "admin"];

/** For each route, the roles that get past its door and a request that works, in an order in which all of them do. */
export const WALK = {
  openapi: [EVERYONE],
  ceiling: [EVERYONE],
  check: [EVERYONE, () => ({ policy: { credentials: ["ACME_KEY"] } })],
  runs: [EVERYONE, () => ({ all: true })],
  run: [EVERYONE],
  events: [EVERYONE, () => ({ after: 0 })],
  stream: [EVERYONE],
  chain: [EVERYONE, () => ({ seq: 2 })],
  verify: [EVERYONE],
  radius: [EVERYONE],
  changes: [EVERYONE],
  diff: [EVERYONE, () => ({ paths: ["file"] })],
  fetch: [EVERYONE],
  snapshots: [EVERYONE],
  approvals: [EVERYONE],
  answer: [OVERSEERS, () => ({ approved: true })],
  exec: [RUNNERS, () => ({ argv: ["true"] })],
  session: [RUNNERS],
  feed: [RUNNERS, () => encodeFrame(Wire.sync, 1, Buffer.of())],
  allow: [RUNNERS, () => ({ rule: "acme.example.test" })],
  authorize: [RUNNERS, () => ({ tool: "read" })],
  step: [RUNNERS, () => ({ tool: "think" })],
  pause: [RUNNERS],
  resume: [EVERYONE],
  snapshot: [RUNNERS],
  fork: [RUNNERS],
  create: [RUNNERS, ({ snapshot }) => ({ from: snapshot })],
  removeSnapshot: [RUNNERS],
  close: [RUNNERS],
  kill: [OVERSEERS, ({ run }) => ({ run })],
  discard: [EVERYONE],
};
export const inputFor = (name, ids) => WALK[name][1]?.(ids);
export const walk = (who, name, ids) => ask(who, name, ids, inputFor(name, ids));

/** All that a request could have changed. */
export const standing = async ({ run }) => ({
  runs: await must("admin", "runs"),
  events: (await must("admin", "events", { run })).events,
  work: await must("admin", "diff", { run }),
  snapshots: await must("admin", "snapshots"),
  approvals: await must("admin", "approvals"),
});

export const file = (path, content = "") => [
  entryFrame({ path, kind: "file" }),
  encodeFrame(Wire.content, 0, Buffer.from(content)),
];
export const upload = (frames, request = {}) =>
  Buffer.concat([jsonFrame(Wire.request, request), ...frames, jsonFrame(Wire.end, {})]);
