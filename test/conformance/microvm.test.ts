/** What only the microVM does, and the parts of it that differ between root and an ordinary user. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { sha256, smallImage } from "../support/image.ts";
import { directory, IS_ROOT, processesOf, sandbox } from "./harness.ts";

vi.setConfig({ testTimeout: 180_000, hookTimeout: 300_000 });

const limits = { memory: "200MiB" };

describe("without an image", () => {
  const bytes = randomBytes(3_000_000);
  const path = directory({ bytes, "old/inner/file": "deep\n", edited: "before\n" });
  let box: Awaited<ReturnType<typeof sandbox>>;
  beforeAll(async () => {
    box = await sandbox("microvm", { workspace: { path }, limits }, { shared: true });
  });
  const out = async (script) => {
    const { stdout, stderr } = await box.sh(script);
    return stdout + stderr;
  };

  test("the VMM has no link or capability, is filtered, and cannot write the snapshot that it shares", () => {
    const read = (pid, name) => readFileSync(`/proc/${pid}/${name}`, "utf8");
    const vmm = processesOf(box.id).find((pid) => /^(qemu|firecracker)/.test(read(pid, "comm")));
    expect(read(vmm, "net/dev").match(/\S+(?=:)/g)).toEqual(["lo"]);
    expect(read(vmm, "status")).toMatch(/CapPrm:\s0{16}\n.*Seccomp:\s2/s);
    expect(read(vmm, "mountinfo")).toMatch(/ \/guest\/memory ro,/);
  });

  test("large files pass both ways unchanged", async () => {
    expect(await out("cp bytes copy; sha256sum <copy")).toContain(sha256(bytes).slice("sha256:".length));
    await box.apply();
    expect(readFileSync(join(path, "copy")).equals(bytes)).toBe(true);
  });

  test("a directory of the host's can be renamed while a file in it is open", async () => {
    const script = "exec 3>>old/inner/file; perl -e 'rename(old, new) or die $!'; echo more >&3; cat new/inner/file";
    expect(await out(script)).toBe("deep\nmore\n");
  });

  test("a file can be used after it is deleted, replaced or made read-only", async () => {
    const script = `echo old >f; exec 3<f 4>>f; echo new >g; mv g f; echo more >&4; cat - f <&3
      umask 222; exec 5>locked; echo written >&5; cat locked; echo again 2>/dev/null >>locked || echo refused`;
    expect(await out(script)).toMatch(/^old\nmore\nnew\nwritten\nrefused\n/);
  });

  test("a directory that shrinks while it is listed shows each name once", async () => {
    const script = `mkdir many; cd many; perl -e 'open(F, ">", "n" x 100 . $_) for 1..600;
      opendir(D, "."); while ($_ = readdir(D)) { $n += unlink } print $n'; ls -A`;
    expect(await out(script)).toBe("600");
  });

  test("a process keeps its count in a fork, which has its own entropy and the right time", async () => {
    const counter =
      "n=0; mkfifo /dev/shm/ask /dev/shm/say; echo; while read x </dev/shm/ask; do echo $((n += 1)) >/dev/shm/say; done";
    await once(box.spawn(["sh", "-c", counter]).stdout, "data");
    const ask = "echo >/dev/shm/ask; cat /dev/shm/say";
    expect(await out(ask)).toBe("1\n");
    await using fork = await box.fork();
    const before = Date.now();
    const script = ["sh", "-c", `${ask}; od -An -N16 -tx8 /dev/urandom; date +%s%3N`];
    const [copy, original] = [await fork.exec(script), await box.exec(script)].map(({ stdout }) => stdout.split("\n"));
    expect([copy[0], original[0]]).toEqual(["2", "2"]);
    expect(copy[1]).not.toBe(original[1]);
    expect(Number(copy[2])).toBeGreaterThan(before - 1500);
    expect(Number(copy[2])).toBeLessThan(Date.now() + 100);
  });

  test("an edit on the host shows within moments", async () => {
    expect(await out("cat edited")).toBe("before\n");
    writeFileSync(join(path, "edited"), "after!\n");
    await expect.poll(() => out("cat edited"), { timeout: 20_000 }).toBe("after!\n");
  });
});

describe("with an image", () => {
  let image: string;
  beforeAll(async () => {
    image = await smallImage();
  });

  test("a mapped root can change the image's files", async () => {
    const box = await sandbox("microvm", { image, root: true, limits });
    const script = "id -u; echo changed >>/etc/image-marker; chown 5:5 /etc/image-marker; cat /etc/image-marker";
    expect(await box.sh(script)).toMatchObject({ stdout: "0\nsmall\nchanged\n", stderr: "" });
  });

  test("research logs its checks before anything runs, and has no link", async ({ skip }) => {
    skip(!IS_ROOT, "needs cgroups, which an ordinary user may lack");
    const box = await sandbox("microvm", { profile: "research", emulation: true, image, limits });
    expect((await box.sh("cat /etc/image-marker; ls /sys/class/net")).stdout).toBe("small\nlo\n");
    const events = box.events();
    const verified = events.find(({ action }) => action === "verify");
    expect(new Set(Object.values(verified.checks))).toEqual(new Set([true]));
    expect(verified.seq).toBeLessThan(events.find(({ type }) => type === "exec").seq);
  });
});
