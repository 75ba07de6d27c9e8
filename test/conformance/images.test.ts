import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { pruneImages, removeImage } from "../../src/state/images/collect.ts";
import { findImage, rootOf } from "../../src/state/images/store.ts";
import { pathsIn } from "../state/images/support.ts";
import { smallImage } from "../support/image.ts";
import { CLI, cli, directory, IS_ROOT, on, processesOf, Sandbox, sandbox, start, TIERS } from "./harness.ts";

const outside = directory({ canary: "alive" });
const image = await smallImage(
  "small:1",
  [
    ["etc/passwd", "root:x:0:0::/root:/bin/sh\nother:x:1000:1000::/:/bin/sh\n"],
    ["root/.profile", "from the image\n"],
    ["opt/old/file", ""],
    ["opt/gone", ""],
    // Where the run puts its own files and mounts, the image has links to the host.
    ...["etc/ssl", "etc/hosts", "home", "dev", "proc", ".cofferdam"].map((name) => ({
      name,
      type: "symlink",
      linkname: outside,
    })),
  ],
  { env: ["PATH=/bin:/opt/bin", "FROM_IMAGE=a=b", "BOTH=image"] },
);
const out = async (box, script) => (await box.sh(`(${script}) 2>&1`)).stdout.trim();
const hostIds = (box) =>
  new Set(
    processesOf(box.id).map((pid) => Number(/^Uid:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1])),
  );

describe.for(TIERS)("an image on %s", (tier) => {
  let user;
  let root;
  beforeAll(async () => {
    const policy = { image, env: { BOTH: "policy" }, mounts: [`${directory({ given: "data" })}:/opt/data`] };
    user = await sandbox(tier, policy, { shared: true });
    root = await sandbox(tier, { image, root: true }, { shared: true });
  });

  test("is the whole root, with its environment, and shows nothing of the host's system", async () => {
    const script = "cat /etc/image-marker; echo $PATH $FROM_IMAGE $BOTH $HOME $(id -un) $(cat /opt/data/given)";
    expect(await out(user, script)).toBe("small\n/bin:/opt/bin a=b policy /home/agent agent data");
    const probe = `for path in /usr/bin/env ${process.execPath} /etc/alternatives /host; do [ -e $path ] && echo $path; done`;
    expect(await out(user, probe)).toBe("");
    expect(await out(await sandbox(tier), probe)).toContain("/usr/bin/env");
  });

  test("its links aim none of the run's files or mounts at the host", async () => {
    expect(await out(user, "touch ~/a /tmp/b && grep -c cofferdam /etc/hosts && grep -c BEGIN $SSL_CERT_FILE")).toBe(
      "1\n1",
    );
    expect([pathsIn(outside), readFileSync(join(outside, "canary"), "utf8")]).toEqual([["canary"], "alive"]);
  });

  test("what one sandbox writes over it reaches neither another nor the store", async () => {
    expect(await out(root, "echo changed > /etc/image-marker; cat /etc/image-marker")).toBe("changed");
    expect(await out(user, "cat /etc/image-marker")).toBe("small");
    expect(readFileSync(join(rootOf(findImage(image)), "etc/image-marker"), "utf8")).toBe("small\n");
  });

  test("a directory of the image can be moved", async () => {
    expect(await out(root, "ls /opt/old; mv /opt/old /opt/moved; touch /opt/moved/new; ls /opt/moved")).toBe(
      "file\nfile\nnew",
    );
  });

  test("its root does what a package manager needs, and is not the host's", async () => {
    const script = "mkdir -m 0 /closed && touch /closed/a && chown 5:5 /closed/a && echo done";
    expect(await out(root, `id -u; cat ~/.profile; ${script}`)).toBe("0\nfrom the image\ndone");
    expect(await out(user, script)).toContain("Permission denied");
    expect(hostIds(root).size).toBeGreaterThan(0);
    expect(hostIds(root)).not.toContain(0);
    const refused = ["mount -t tmpfs x /opt", "mknod /opt/null c 1 3", "touch /.cofferdam/x", "head -c 1 /proc/1/mem"];
    for (const command of refused) expect(await out(root, command)).toMatch(/denied|not permitted|Read-only/);
  });

  test("its root's files apply as the workspace's owner's", async () => {
    const path = directory({ old: "1\n" });
    const box = await sandbox(tier, { image, root: true, workspace: { path } });
    expect(await out(box, "echo 2 >> old; mkdir made; touch made/new; chown -R 5:5 .; stat -c %u old")).toBe("0");
    await box.close();
    await box.apply();
    expect(["old", "made", "made/new"].map((name) => statSync(join(path, name)).uid)).toEqual(
      Array(3).fill(process.getuid()),
    );
    expect(readFileSync(join(path, "old"), "utf8")).toBe("1\n2\n");
  });

  test("writes over it count against the disk limit", async () => {
    const box = await sandbox(tier, { image, limits: { disk: "4MiB" } });
    await box.sh("for n in 1 2 3 4; do head -c 3000000 /dev/zero > /opt/$n; done; sleep 20");
    expect(await box.ended).toMatchObject({ ending: "disk" });
  });

  test("a snapshot has what was written over it, and keeps it in the store", async () => {
    const name = await smallImage(`saved-${tier}`, [
      [tier, "base"],
      ["gone", ""],
    ]);
    const policy = { image: name, root: true, workspace: { path: directory() } };
    const box = await sandbox(tier, policy);
    const bundle = "/etc/ssl/certs/ca-certificates.crt";
    await box.sh(`echo ours > /opt; rm /gone; echo >> ${bundle}`);
    const [snapshot, { id }] = [await box.snapshot(), findImage(name)];
    await box.close();
    await removeImage(name);
    const copy = await sandbox(tier, { ...policy, image: id }, { from: snapshot });
    const script = `cat /opt /${tier}; [ -e /gone ] || cmp ${bundle} $SSL_CERT_FILE && id -u`;
    expect(await out(copy, script)).toBe("ours\nbase0");
    await copy.close();
    await Sandbox.removeSnapshot(snapshot);
    expect(await pruneImages()).toMatchObject([{ id }]);
  });

  test("a build saves what its command changed, and nothing of the run", async () => {
    const script = `echo built > ~/note; rm /opt/gone; rm -r /opt/old; mkdir /opt/old; touch /opt/old/fresh /tmp/t work
      ln ~/note /opt/linked; chmod 0 /opt/old; echo "10.0.0.1 added" >> /etc/hosts`;
    const cwd = directory();
    const built = await cli(
      ["image", "build", "--from", image, "--tag", tier, ...on(tier), "--", "sh", "-ec", script],
      { cwd },
    );
    expect(built).toMatchObject({ exitCode: 0, stdout: expect.stringContaining(`${tier}:latest`) });
    const [before, after] = [image, tier].map((name) => pathsIn(rootOf(findImage(name))));
    expect(after.filter((path) => !before.includes(path))).toEqual(["opt/linked", "opt/old/fresh", "root/note"]);
    expect(before.filter((path) => !after.includes(path))).toEqual(["opt/gone", "opt/old/file"]);
    expect(readFileSync(join(rootOf(findImage(tier)), "etc/hosts"), "utf8")).toBe("10.0.0.1 added\n");
    expect(await out(await sandbox(tier, { image: tier }), "cat /opt/linked; echo $FROM_IMAGE")).toBe("built\na=b");
    expect(pathsIn(cwd)).toEqual([]);
  });
});

test.for([
  ["fails", "touch /x; exit 3", 3, "no image was saved"],
  ["passes its disk limit", "for n in 1 2 3; do head -c 3000000 /dev/zero > /$n; done", 137, "no image was saved"],
  ["keeps a placeholder", "echo $KEY > /x", 125, "/x cannot be saved in an image: it holds a credential's placeholder"],
  ["keeps the run's CA", "cp $SSL_CERT_FILE /x", 125, "/x cannot be saved in an image: it holds this run's CA"],
])("a build that %s saves nothing", async ([, script, exitCode, reason]) => {
  const policy = {
    image,
    limits: { disk: "4MiB" },
    credentials: { KEY: { from: "env:KEY", hosts: ["api.example.test"] } },
  };
  const file = join(directory({ "policy.json": JSON.stringify(policy) }), "policy.json");
  const args = ["image", "build", "--policy", file, "--tag", "bad", ...on("container"), "--", "sh", "-c", script];
  const result = await cli(args, { cwd: directory(), env: { KEY: "made-up-key-for-a-build" } });
  expect(result).toMatchObject({ exitCode, stderr: expect.stringContaining(reason) });
  expect(findImage("bad")).toBeUndefined();
});

test("a build's output cannot set a terminal's clipboard", async () => {
  const cwd = directory({ say: "a\x1b]52;c;aGk=\x07b\x1b[1mc" });
  const build = ["image", "build", "--from", image, "--tag", "loud", ...on("container"), "sh -c 'cat say; exit 3'"];
  const onTerminal = (words) => start(["script", "-qec", words.join(" "), "/dev/null"], { cwd }).done;
  expect((await onTerminal([process.execPath, CLI, ...build])).stdout).toContain("ab\x1b[1mc\x1b[0m");
  expect((await onTerminal(["cat say"])).stdout, "the control").toContain("\x1b]52;");
});

test("an image stays while a run uses it", async () => {
  const name = await smallImage("used", [["used", "still here"]]);
  const tree = rootOf(findImage(name));
  const box = await sandbox("container", { image: name });
  expect((await cli(["image", "remove", name])).stdout).toContain("stays while a run");
  await cli(["image", "prune"]);
  expect(await out(box, "cat /used")).toBe("still here");
  await box.close();
  await cli(["image", "prune"]);
  expect(existsSync(tree)).toBe(false);
});

test("root and a build need an image", async () => {
  const built = await cli(["image", "build", "--tag", "x", "--", "true"], { cwd: directory() });
  expect(built.stderr).toContain("Name one with --from");
  const { stderr } = await cli(["run", "--root", "--", "true"], { cwd: directory() });
  expect(stderr).toMatch(/--root: only an image can have a root/);
});

describe.for(TIERS)("tenants on %s", (tier) => {
  test("each has its own uids, and can continue work that another began", async ({ skip }) => {
    skip(!IS_ROOT, "only root has ranges of ids to give");
    const workspace = { path: directory() };
    const [acme, again, other] = await Promise.all(
      ["acme", "acme", "other"].map((tenant) => sandbox(tier, { tenant, workspace, home: "kept" })),
    );
    expect(hostIds(again)).toEqual(hostIds(acme));
    expect([...hostIds(other)].filter((id) => hostIds(acme).has(id))).toEqual([]);
    await acme.sh("mkdir made; echo 1 | tee made/file ~/file /tmp/file /dev/shm/file");
    const probe = "cat made/file ~/file /tmp/file /dev/shm/file 2>/dev/null | wc -l";
    expect(await Promise.all([acme, again, other].map((box) => out(box, probe)))).toEqual(["4", "1", "0"]);
    await acme.close();
    const heir = await sandbox(tier, { tenant: "other", workspace }, { continue: acme.id });
    expect(await out(heir, "echo 2 >> made/file; touch made/new; stat -c %u made made/file")).toBe("1000\n1000");
  });
});

test("multi-tenant is refused where tenants would share a uid", async ({ skip }) => {
  skip(IS_ROOT, "root has ranges of ids to give");
  const file = join(
    directory({ "policy.json": JSON.stringify({ profile: "multi-tenant", image, emulation: true }) }),
    "policy.json",
  );
  const result = await cli(["run", "--policy", file, "--", "true"], { cwd: directory() });
  expect(result).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("its own uids, which only root can") });
});
