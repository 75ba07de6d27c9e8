/** The receiver is written with the Standard Webhooks project's own library. */
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { afterAll, beforeAll, expect, test } from "vitest";
import { resolvePolicy } from "../../../src/policy/load.ts";
import { directory, sandbox } from "../../conformance/harness.ts";
import { held, outcomes, PATIENT } from "../../support/approvals.ts";
import { startUpstream } from "../../support/upstream.ts";

const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;
const SECRET = newSecret();
const messages = [];
let respond = (_message, _raw): unknown[] => [204];

const receiver = await startUpstream({
  async handler(request, response) {
    if (request.method === "GET") return response.end("the receiver's own page");
    const body = await text(request);
    const message = new Webhook(SECRET).verify(body, request.headers);
    messages.push({ ...message, id: request.headers["webhook-id"] });
    const [status, headers, reply] = respond(message, { body, headers: request.headers });
    response.writeHead(status, headers).end(reply);
  },
});

function signed(data, { secret = SECRET, time = new Date() } = {}) {
  const body = JSON.stringify({ type: "approval.answered", data });
  const headers = {
    "webhook-id": "msg_1",
    "webhook-timestamp": Math.floor(time.getTime() / 1000),
    "webhook-signature": `v1,rotated ${new Webhook(secret).sign("msg_1", time, body)}`,
  };
  return [200, headers, body];
}

const workspace = { path: directory({ "notes.txt": `\uFEFF${SECRET}\r\n`, "other.txt": "visible" }) };
const webhook = {
  url: `https://127.0.0.1:${receiver.port}/hook`,
  secret: `file:${join(workspace.path, "notes.txt")}`,
  ca: receiver.caFile,
};
const egress = { ...receiver.egress, allow: [`*.example.test:${receiver.port}`] };
const about = (id) => messages.filter(({ data }) => data.id === id);
let box: Awaited<ReturnType<typeof sandbox>>;

beforeAll(async () => {
  box = await sandbox("container", { workspace, egress, approvals: { webhook } }, { shared: true });
});
afterAll(() => receiver.close());

test("it is retried, asked again while a person thinks, and its signed answer counts", async () => {
  const replies = [[503], [202], [202]];
  respond = ({ data: { id, digest } }) => replies.shift() ?? signed({ id, digest, approved: true, by: "on-call" });
  expect(await box.authorize({ tool: "deploy", input: { to: "staging" } })).toMatchObject({ allowed: true });
  const [{ id, ...event }] = outcomes(box.events());
  expect(event).toMatchObject({ via: "webhook", by: "on-call" });
  const types = () => about(id).map(({ type }) => type.replace("approval.", ""));
  await expect.poll(types, PATIENT).toEqual(["requested", "requested", "waiting", "waiting", "closed"]);
  const [first, again] = about(id);
  expect(again.id).toBe(first.id);
  expect(first.data.shown.input).toContain("staging");
  expect(first.data.chain).toEqual([expect.stringMatching(/^run.start/), expect.stringMatching(/^tool ask deploy/)]);
});

const approving = ({ data: { id, digest } }) => ({ id, digest, approved: true });
const FORGERIES = {
  "another key's": (message) => signed(approving(message), { secret: newSecret() }),
  "an old": (message) => signed(approving(message), { time: new Date(Date.now() - 600_000) }),
  "a changed": (message) => signed({ ...approving(message), approved: false }).with(2, signed(approving(message))[2]),
  "a replayed": () => signed(approving(messages[0])),
  "another action's": (message) => signed({ ...approving(message), digest: "0".repeat(64) }),
  "a reflected": (_, { body, headers }) => [200, { ...headers, host: "x" }, body],
  "an unsigned": (message) => [200, {}, signed(approving(message))[2]],
  "a redirected": () => [307, { location: "/elsewhere" }],
};

test.for(Object.keys(FORGERIES))("%s answer approves nothing", async (kind) => {
  respond = FORGERIES[kind];
  const verdict = box.authorize({ tool: "deploy", input: { to: "staging" } });
  const [{ id }] = await held(box);
  const complaint = () => box.events().find((event) => event.id === id && event.action === "webhook");
  await expect.poll(complaint, PATIENT).toBeDefined();
  await box.deny(id);
  expect((await verdict).allowed).toBe(false);
});

test("the sandbox gets neither its secret nor a way to it, whatever the rules allow", async () => {
  expect((await box.sh("cat *.txt; env")).stdout).toMatch(/visible/);
  expect((await box.sh("cat *.txt; env")).stdout).not.toContain(SECRET);
  await expect(box.exec(["echo", SECRET])).rejects.toThrow(/real value of approvals.webhook.secret/);
  await expect(sandbox("container", { approvals: { webhook }, env: { COPY: SECRET } })).rejects.toThrow(/real value/);

  const visit = `curl -s ${receiver.url}/`;
  await box.allow(`tcp://${receiver.authority}`);
  expect((await box.sh(visit)).stdout).toMatch(/denied by the rule/);
  const control = await sandbox("container", { workspace, egress });
  expect((await control.sh(`${visit}; cat notes.txt`)).stdout).toContain(`the receiver's own page\uFEFF${SECRET}`);
});

test("a weak secret or an open channel stops the start", async () => {
  const weak = { ...webhook, secret: `file:${join(workspace.path, "other.txt")}` };
  await expect(sandbox("container", { approvals: { webhook: weak } })).rejects.toThrow(/no webhook secret/);
  for (const url of ["http://hooks.example.test/", "https://user:word@hooks.example.test/", "hooks"]) {
    expect(() => resolvePolicy({ approvals: { webhook: { ...webhook, url } } })).toThrow(/expected an https/);
  }
  const named = resolvePolicy({ approvals: { webhook: { ...webhook, url: "https://Hooks.Example.test./a" } } });
  expect(named.egress.deny).toEqual([{ host: "hooks.example.test", port: 443 }]);
});

test("a name that shares its address is denied too, where a pattern pins the webhook's own", () => {
  const pin = { "*.corp.test": "127.0.0.2", "alias.test": "127.0.0.2", "other.test": "192.0.2.1" };
  const approvals = { webhook: { ...webhook, url: "https://hooks.corp.test/" } };
  const { deny } = resolvePolicy({ approvals, egress: { pin } }).egress;
  expect(deny.map(({ host }) => host)).toEqual(["hooks.corp.test", "*.corp.test", "alias.test"]);
});
