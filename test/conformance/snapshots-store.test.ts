import { appendFileSync, cpSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { CLI, cli, directory, IS_ROOT, on, Sandbox, STATE, sandbox, start, startCli, TIERS } from "./harness.ts";

const SHELF = join(STATE, "snapshots");
const namesOf = ({ id }) => readdirSync(SHELF).filter((name) => name.startsWith(id));
const restore = (box, from, policy = {}) =>
  sandbox(box.isolation, { workspace: { path: box.workspace }, ...policy }, { from });

test("a snapshot is its tenant's alone, and its workspace's", async () => {
  const box = await sandbox("container", { tenant: "a" });
  const from = await box.snapshot();
  await expect(restore(box, from, { tenant: "b" })).rejects.toThrow(/there is no snapshot \w+ of the tenant b/);
  await expect(Sandbox.removeSnapshot(from, { tenant: "b" })).rejects.toThrow(/there is no snapshot/);
  await expect(sandbox("container", { tenant: "a" }, { from })).rejects.toThrow(`--workspace ${box.workspace}`);
  expect([await Sandbox.snapshots({ tenant: "a" }), await Sandbox.snapshots({ tenant: "b" })]).toEqual([[from], []]);
  await restore(box, from, { tenant: "a" });
});

test("an expired snapshot is refused, and the next start deletes it", async () => {
  const box = await sandbox("container");
  await expect(box.snapshot({ expires: "soon" })).rejects.toThrow(/cannot expire after soon\n.*such as 30m/);
  const from = await box.snapshot({ expires: 200 });
  expect(namesOf(from)).toHaveLength(1);
  await sleep(200);
  await expect(restore(box, from)).rejects.toThrow(/has expired/);
  expect(namesOf(from)).toEqual([]);
});

test("damage to any part is found before anything runs, and another version is named", async () => {
  const box = await sandbox("gvisor");
  await box.sh("echo work > file");
  const from = await box.snapshot();
  const place = join(SHELF, namesOf(from)[0]);
  const image = join("memory", readdirSync(join(place, "memory"))[0]);
  const flip = (data) => data.map((byte, at) => (at === data.length >> 1 ? byte ^ 1 : byte));
  const cases = [
    ...["snapshot.json", "files.pack", "workspace.pack", image].map((name) => [
      name,
      flip,
      /is damaged.*\n.*snapshot remove/,
    ]),
    ["files.pack", (data) => data.subarray(0, 20), /is damaged/],
    [
      "snapshot.json",
      (data) => `${data}`.replace('"version":1', '"version":2'),
      /format that this release does not know/,
    ],
  ];
  const replace = (path, data) => {
    rmSync(path);
    writeFileSync(path, data, { mode: 0o644 });
  };
  for (const [name, spoil, message] of cases) {
    const whole = readFileSync(join(place, name));
    replace(join(place, name), spoil(whole));
    await expect(restore(box, from), name).rejects.toThrow(message);
    replace(join(place, name), whole);
  }
  expect(JSON.parse((await cli(["ps", "--all", "--json"])).stdout).map(({ status }) => status)).not.toContain(
    "unapplied",
  );
  expect((await (await restore(box, from)).sh("cat file")).stdout).toBe("work\n");
});

test("gVisor's saved processes go on under another build, with the guest that they had", async () => {
  const box = await sandbox("gvisor");
  const { stdout: guest } = await box.sh("sleep 99 > /dev/null 2>&1 & cksum < /.cofferdam/helper");
  const from = await box.snapshot();
  const other = directory({ "package.json": '{"type":"module"}' });
  cpSync(dirname(CLI), join(other, "dist"), { recursive: true, filter: (path) => !path.endsWith("/types") });
  symlinkSync(join(CLI, "../../node_modules"), join(other, "node_modules"));
  appendFileSync(join(other, "dist/cofferdam-helper"), "another build");
  const look = ["--", "sh", "-c", "cksum < /.cofferdam/helper; grep -l sleep /proc/[0-9]*/comm | wc -l"];
  const run = (...flags) =>
    start([process.execPath, join(other, "dist/cofferdam.cjs"), "run", "--from", from.id, ...flags, ...look]).done;
  const [same, bare] = await Promise.all([run(...on("gvisor")), run(...on("gvisor"), "--files-only")]);
  expect(same.stdout).toBe(`${guest}1\n`);
  expect([bare.stdout.startsWith(guest), bare.stdout.endsWith("\n0\n")]).toEqual([false, true]);
});

test.for(TIERS)(
  "%s: a full disk fails the snapshot, and leaves the sandbox and the store usable",
  async (tier, { skip }) => {
    skip(!IS_ROOT, "only root can mount a small disk that gVisor's ids can use");
    const home = directory();
    const script = `mount -t tmpfs -o size=300m tmpfs ${home}; c() { ${process.execPath} ${CLI} "$@"; }
    mkfifo ${home}/up; c run ${on(tier).join(" ")} --memory 200MiB -- sh -c 'head -c 8M /dev/urandom > ~/data; echo; sleep 60' > ${home}/up &
    read line < ${home}/up; fallocate -l $(($(stat -f -c '%a * %S' ${home}) - 1000000)) ${home}/filler
    c snapshot last; echo "failed $?"; c snapshot list --json; c exec last -- echo alive
    rm ${home}/filler; c snapshot last > /dev/null; echo "saved $?"; c kill last > /dev/null; wait`;
    const { stdout, stderr } = await start(["unshare", "-m", "sh", "-c", script], {
      cwd: directory(),
      env: { COFFERDAM_HOME: `${home}/state` },
    }).done;
    expect(stderr).toMatch(/cannot take a snapshot.*no space.*\n.*Free some space/i);
    expect(stdout).toBe("failed 125\n[]\nalive\nsaved 0\n");
  },
);

describe("the command line", () => {
  test("pauses, resumes, saves, forks and restores a live run", async () => {
    const script = "echo work > file; n=0; while sleep 0.05; do echo $((n += 1)) >> /tmp/ticks; echo up; done";
    const flags = [...on("gvisor"), "--env", "KEPT=yes", "--publish", "0:80"];
    const live = startCli(["run", ...flags, "--", "sh", "-c", script], { cwd: directory() });
    await live.until(/up/);
    const [{ id }] = JSON.parse((await cli(["ps", "--json"])).stdout);
    expect((await cli(["pause", id])).stdout).toBe(`Paused ${id}.\n`);
    expect((await cli(["ps"])).stdout).toMatch(`${id}  paused`);
    expect(await cli(["exec", id, "--", "true"])).toMatchObject({
      exitCode: 125,
      stderr: expect.stringMatching(/is paused/),
    });
    const saved = (await cli(["snapshot", id, "--expires", "10m"])).stdout.trim();
    expect(JSON.parse((await cli(["resume", id, "--json"])).stdout)).toEqual({ id, paused: false });

    const look = ["--", "sh", "-c", "cat file; echo $KEPT; tail -fn0 /tmp/ticks & sleep 1.5"];
    const [forked, restored, bare] = await Promise.all([
      cli(["fork", id, ...look]),
      cli(["run", ...on("gvisor"), "--from", saved, ...look]),
      cli(["run", ...on("container"), "--from", saved, "--files-only", ...look]),
    ]);
    expect(forked.stdout).toMatch(/^work\nyes\n\d+\n/);
    expect(restored.stdout).toMatch(/^work\n\n\d+\n/);
    expect(bare.stdout).toBe("work\n\n");

    const listed = JSON.parse((await cli(["snapshot", "list", "--json"])).stdout).filter(({ run }) => run === id);
    expect(listed).toMatchObject([{ id: saved, memory: true }]);
    expect((await cli(["snapshot", "remove", saved.slice(0, 6)])).stdout).toBe(`Removed ${saved}.\n`);
    expect(namesOf({ id: saved })).toEqual([]);
    await cli(["pause", id]);
    live.child.kill("SIGINT");
    expect((await live.done).exitCode).toBe(137);
  });
});
