/** The unmodified package against the control plane, on the container tier. script.mjs does what needs gVisor. */
import { ALL_TRAFFIC, Sandbox, SandboxNotFoundError, Secret, Template, Volume } from "e2b";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { makeCertificates, startUpstream } from "../../support/upstream.ts";
import { CONTAINER } from "../harness.ts";
import { output, raw, serveE2b, soon } from "./support.ts";

let server;
let upstream;
let sandbox;

beforeAll(async () => {
  upstream = await startUpstream();
  server = await serveE2b({
    tenants: { default: { ceiling: { ...CONTAINER, egress: upstream.egress } } },
    templates: { online: { policy: { egress: { allow: [upstream.authority] } } } },
  });
  sandbox = await Sandbox.create({ metadata: { "a b": "c&d=é" }, envs: { KEPT: "yes" }, timeoutMs: 900_000 });
});
afterAll(() => upstream.close());

const idsOf = (items) => items.map(({ sandboxId }) => sandboxId);
const listed = async (query) => idsOf(await Sandbox.list({ query }).nextItems());
const secondsLeft = async (box) => Math.round(((await box.getInfo()).endAt.getTime() - Date.now()) / 100_000) * 100;

describe("a sandbox", () => {
  test("is described, measured and connected to", async () => {
    expect(await Sandbox.getFullInfo(sandbox.sandboxId)).toMatchObject({
      ...{ sandboxId: sandbox.sandboxId, templateId: "base", state: "running", metadata: { "a b": "c&d=é" } },
      lifecycle: { onTimeout: "kill", autoResume: false },
    });
    expect(await output(await Sandbox.connect(sandbox.sandboxId), "echo $KEPT")).toBe("yes\n");
    const [before] = (await sandbox.getMetrics()).slice(-1);
    await output(sandbox, "head -c 8000000 /dev/urandom >filler");
    await soon(async () => (await sandbox.getMetrics()).at(-1).diskUsed - before.diskUsed).toBeGreaterThan(7e6);
    expect(before.memUsed).toBeGreaterThan(0);
    expect(await sandbox.getMetrics({ end: new Date(1000) })).toEqual([]);
    await sandbox.files.remove("filler");
  });

  test("its timeout moves either way, but connecting only puts it off", async () => {
    const box = await Sandbox.create();
    expect(await secondsLeft(box)).toBe(300);
    await box.connect({ timeoutMs: 900_000 });
    await box.connect({ timeoutMs: 100_000 });
    expect(await secondsLeft(box)).toBe(900);
    await expect(box.setTimeout(48 * 3_600_000)).rejects.toThrow(/400: the timeout must be/);
    const command = await box.commands.run("sleep 600", { background: true });
    await box.setTimeout(1000);
    await expect(command.wait()).rejects.toThrow(/the sandbox has ended/);
    await soon(() => box.getInfo().catch((error) => error)).toBeInstanceOf(SandboxNotFoundError);
    expect([await box.isRunning(), await box.kill()]).toEqual([false, false]);
    for (const call of ["connect", "pause", "fork", "createSnapshot", "getMetrics"]) {
      await expect(box[call]()).rejects.toThrow(SandboxNotFoundError);
    }
  });

  test("is paused until it is connected to, or until it is used if it resumes by itself", async () => {
    expect([await sandbox.pause(), await sandbox.betaPause(), await sandbox.isRunning()]).toEqual([true, false, false]);
    expect(await listed({ state: ["paused"] })).toEqual([sandbox.sandboxId]);
    await expect(sandbox.commands.run("true")).rejects.toThrow(SandboxNotFoundError);
    await expect(sandbox.files.read("note")).rejects.toThrow(/is paused/);
    await sandbox.connect({ timeoutMs: 900_000, onResume: "reboot" });
    expect(await output(sandbox, "echo $KEPT")).toBe("yes\n");

    const box = await Sandbox.create({ lifecycle: { onTimeout: "pause", autoResume: true } });
    await box.files.write("note", "kept");
    await box.setTimeout(1000);
    await soon(async () => (await box.getInfo()).state).toBe("paused");
    expect(await box.files.read("note")).toBe("kept");
    expect(await box.kill()).toBe(true);
  });

  test("its snapshots are templates, by id or by name, until they are deleted", async () => {
    await sandbox.files.write("note", "first");
    const first = await sandbox.createSnapshot();
    await sandbox.files.write("note", "second");
    const second = await sandbox.createSnapshot({ name: "saved" });
    await expect(sandbox.createSnapshot({ name: "online" })).rejects.toThrow(/a template's name/);
    const pages = sandbox.listSnapshots({ limit: 1 });
    expect([await pages.nextItems(), await pages.nextItems(), pages.hasNext]).toEqual([[second], [first], false]);
    expect(await Sandbox.listSnapshots({ name: "saved" }).nextItems()).toEqual([second]);
    const copies = [await Sandbox.create(first.snapshotId), await Sandbox.create("saved")];
    const notes = await Promise.all(copies.map((copy) => output(copy, "cat note; echo $KEPT")));
    expect(notes).toEqual(["firstyes\n", "secondyes\n"]);
    const exist = () => Promise.all(["base", "saved", "none"].map((name) => Template.exists(name)));
    expect(await exist()).toEqual([true, true, false]);
    expect([await Sandbox.deleteSnapshot("saved"), await Sandbox.deleteSnapshot("saved")]).toEqual([true, false]);
    expect(await exist()).toEqual([true, false, false]);
    await expect(Sandbox.create("saved")).rejects.toThrow(/404: the template "saved"/);
    for (const copy of copies) await copy.kill();
  });

  test("lists are paged, ordered and filtered", async () => {
    const startedAfter = new Date();
    const forks = idsOf(await sandbox.fork({ count: 2 }));
    const other = await Sandbox.create("online");
    const pages = Sandbox.list({ limit: 2, order: "asc", query: { metadata: { "a b": "c&d=é" } } });
    const [first, second] = [idsOf(await pages.nextItems()), idsOf(await pages.nextItems())];
    expect([first[0], [first[1], ...second].sort(), pages.hasNext]).toEqual([sandbox.sandboxId, forks.sort(), false]);
    expect(await listed({ template: "online" })).toEqual([other.sandboxId]);
    expect((await listed({ startedAfter, state: ["running", "paused"] })).sort()).toEqual(
      [...forks, other.sandboxId].sort(),
    );
    for (const id of [...forks, other.sandboxId]) await Sandbox.kill(id);
  });
});

describe("egress", () => {
  const reaches = async (box) => (await output(box, `curl -fsS ${upstream.url} || true`)) === "ok";
  async function reachesWith(options) {
    const box = await Sandbox.create(options);
    return reaches(box).finally(() => box.kill());
  }

  test("is shut until the client or the template opens it", async () => {
    const named = [upstream.authority];
    expect(await reaches(sandbox)).toBe(false);
    expect(await reachesWith({ allowInternetAccess: true })).toBe(true);
    expect(await reachesWith({ network: { allowOut: named, denyOut: [ALL_TRAFFIC] } })).toBe(true);
    expect(await reachesWith({ template: "online" })).toBe(true);
    expect(await reachesWith({ template: "online", network: { denyOut: named } })).toBe(false);
  });

  test("is opened and shut on a running sandbox", async () => {
    await sandbox.updateNetwork({ allowOut: [upstream.authority] });
    expect([await reaches(sandbox), (await sandbox.getInfo()).network.allowOut]).toEqual([true, [upstream.authority]]);
    await sandbox.updateNetwork({ allowInternetAccess: false });
    expect(await reaches(sandbox)).toBe(false);
  });

  test.each([
    [{ network: { allowOut: ["other.example.test"] } }, /^403: /],
    [{ network: { allowOut: ["192.0.2.0/24"] } }, /^400: .*is an address or a range/],
    [{ template: "online", allowInternetAccess: false }, /^400: .*cannot be shut whole/],
  ])("%j is refused", (options, message) => expect(Sandbox.create(options)).rejects.toThrow(message));
});

test("a port can speak TLS, and be told another host", async () => {
  const box = await Sandbox.create({ network: { httpsPorts: [3443], maskRequestHost: `app.example.test:\${PORT}` } });
  await box.files.write("tls.json", JSON.stringify(await makeCertificates(["app.example.test"])));
  const script = `const { cert, key } = require("./tls.json");
    https.createServer({ cert, key }, (asked, answer) => answer.end(asked.headers.host)).listen(3443)`;
  await box.commands.run(`${process.execPath} -e '${script}'`, { background: true });
  const headers = { host: box.getHost(3443), "e2b-traffic-access-token": box.trafficAccessToken };
  await soon(async () => (await raw(server.url, { headers })).text).toBe("app.example.test:3443");
  await box.kill();
});

test("all that is not supported says so, and what to do instead", async () => {
  const template = Template().fromBaseImage();
  const options = [
    { mcp: { example: {} } },
    { volumeMounts: { "/data": "data" } },
    { iam: { tokens: { cloud: { audience: "example.test", tokenType: "JWT-SVID" } } } },
    { network: { allowPublicTraffic: true } },
    { network: { egressProxy: { address: "proxy.example.test:1080" } } },
    { network: { rules: { "api.example.test": [{ transform: { headers: { a: "b" } } }] } } },
  ];
  const calls = [
    ...options.map((each) => () => Sandbox.create(each)),
    ...["create", "connect", "getInfo", "destroy"].map((method) => () => Volume[method]("name")),
    ...["getInfo", "exists", "destroy"].map((method) => () => Secret[method]("name")),
    ...["create", "update"].map((method) => () => Secret[method]("name", "value")),
    ...["build", "buildInBackground"].map((method) => () => Template[method](template, "name")),
    ...["assignTags", "removeTags"].map((method) => () => Template[method]("name", "tag")),
    () => Volume.list(),
    () => Secret.list().nextItems(),
    () => Template.getTags("name"),
    () => Template.getBuildStatus({ templateId: "name", buildId: "1" }),
  ];
  for (const call of calls) await expect(call(), `${call}`).rejects.toThrow(/is not supported by this server\n {2}\S/);
  await expect(sandbox.getMcpToken()).rejects.toThrow(/cannot act as the user "root"/);
  expect(await listed({})).toEqual([sandbox.sandboxId]);
});
