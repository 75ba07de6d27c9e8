/** G7. Every load is bounded, and its control is the same load under a limit that it fits. */
import { once } from "node:events";
import { readlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { processStatus } from "../../src/sandbox/runs/owner.ts";
import { cli, directory, IS_ROOT, logOf, on, processesOf, STATE, sandbox, startCli, TIERS } from "./harness.ts";

const python = (code) => ["/usr/bin/python3", "-c", code];
const hits = (box) =>
  box
    .events()
    .filter(({ type }) => type === "limit")
    .map(({ target }) => target);

describe.each(TIERS)("on %s", (tier) => {
  const run = (flags, words) => cli(["run", ...on(tier), ...flags, "--", ...words], { cwd: directory() });

  test("memory: 137 and the cause, while a neighbour goes on", async () => {
    const hog = python("import time\nkept = [bytes([1]) * 2**20 for _ in range(400)]\ntime.sleep(0.5); print('held')");
    const neighbour = await sandbox(tier, { limits: { memory: "1GiB" } });
    const { exitCode, stdout, stderr } = await run(["--memory", "200MiB"], hog);
    expect([exitCode, stdout]).toEqual([137, ""]);
    expect(stderr).toMatch(/limit of 200MiB \(--memory\)/);
    expect(await logOf()).toContainEqual(
      expect.objectContaining({ type: "limit", decision: "deny", target: "memory" }),
    );
    expect(await neighbour.exec(hog), "the control").toMatchObject({ exitCode: 0, stdout: "held\n" });
  });

  test("memory that is kept in /dev/shm counts", async () => {
    const box = await sandbox(tier, { limits: { memory: "200MiB" } });
    await box.exec(
      python(
        "import time\nf = open('/dev/shm/x', 'wb'); f.write(b'x' * 2**26); f.write(b'x' * 2**26); f.flush()\nkept = [bytes([1]) * 2**20 for _ in range(120)]; time.sleep(2)",
      ),
    );
    expect(await box.close()).toMatchObject({ ending: "memory" });
  });

  test("the receipt says whether a watchdog holds the limits", async () => {
    const { stderr } = await run([], ["true"]);
    const { enforcers } = (await logOf()).find(({ action }) => action === "enforce");
    expect(stderr.includes("watchdog")).toBe(enforcers.memory === "watchdog");
    if (IS_ROOT && process.env.COFFERDAM_TEST_ALL) expect(enforcers.memory).toBe("cgroup");
  });

  test("processes: fork fails at the limit, the refusal is logged, and the sandbox lives", async () => {
    const forks = python(
      "import os, time\nn = 0\ntry:\n  while n < 40:\n    if os.fork() == 0: time.sleep(2); os._exit(0)\n    n += 1\nexcept OSError: pass\nprint(n)\nfor _ in range(n): os.wait()",
    );
    const box = await sandbox(tier, { limits: { pids: 20 } });
    expect((await box.exec(forks)).stdout).toBe("19\n");
    await expect.poll(() => hits(box)).toEqual(["pids"]);
    expect((await box.sh("echo alive")).stdout).toBe("alive\n");
    const roomy = await sandbox(tier);
    expect([(await roomy.exec(forks)).stdout, hits(roomy)], "the control").toEqual(["40\n", []]);
  });

  test.each([
    ["in the workspace", "for n in 1 2 3 4 5 6; do head -c 10M /dev/zero > f$n; done"],
    [
      "in a closed directory",
      'mkdir d; for n in 3 4 5 6 7 8; do eval "exec $n>d/$n"; done; chmod 0 d; for n in 3 4 5 6 7 8; do head -c 10M /dev/zero >&$n; done',
    ],
    ["in /tmp and the home", "for n in 1 2 3; do head -c 10M /dev/zero | tee /tmp/f$n > ~/f$n; done"],
    ["in deleted files", 'for n in 3 4 5 6 7 8; do eval "exec $n>/tmp/f"; rm /tmp/f; head -c 10M /dev/zero >&$n; done'],
  ])("disk, %s", async (_where, script) => {
    const box = await sandbox(tier, { limits: { disk: "32MiB" } });
    expect((await box.sh(`${script}; sleep 20`)).exitCode).toBe(137);
    expect(await box.ended).toMatchObject({ ending: "disk", exitCode: 137 });
    const roomy = await sandbox(tier, { limits: { disk: "128MiB" } });
    await roomy.sh(`${script}; sleep 0.2`);
    expect(await roomy.close(), "the control").toMatchObject({ ending: "closed", exitCode: 0 });
  });

  test.skipIf(tier === "container")(
    "disk, in deleted files that are only mapped (the container cannot size those)",
    async () => {
      const hoard = (seconds) =>
        python(`import ctypes, os, time
for n in range(6):
    fd = os.open("/tmp/f", os.O_RDWR | os.O_CREAT); os.write(fd, bytes(10 << 20))
    ctypes.CDLL(None).mmap(None, 4096, 1, 1, fd, 0); os.unlink("/tmp/f"); os.close(fd)
time.sleep(${seconds})`);
      const box = await sandbox(tier, { limits: { disk: "32MiB" } });
      expect((await box.exec(hoard(20))).exitCode).toBe(137);
      const roomy = await sandbox(tier, { limits: { disk: "128MiB" } });
      expect((await roomy.exec(hoard(0.2))).exitCode, "the control").toBe(0);
    },
  );

  test("no one file can outgrow the disk limit, however fast it is made", async () => {
    const box = await sandbox(tier, { limits: { disk: "32MiB" } });
    expect((await box.sh("fallocate -l 8M small")).exitCode, "the control").toBe(0);
    expect((await box.sh("fallocate -l 200M large")).exitCode).not.toBe(0);
  });

  test("CPU: a busy loop gets its share and no more", async () => {
    /** Processor seconds for each second, as the host counts them. */
    async function shareOf(limits) {
      const box = await sandbox(tier, { limits });
      await once(box.spawn(["sh", "-c", "echo; while :; do :; done"]).stdout, "data");
      const ticks = () =>
        processesOf(box.id).reduce(
          (sum, pid) => sum + Number(processStatus(pid)[11]) + Number(processStatus(pid)[12]),
          0,
        );
      const [began, before] = [performance.now(), ticks()];
      await sleep(2500);
      const share = ((ticks() - before) * 10) / (performance.now() - began);
      await box.close();
      return share;
    }
    expect(await shareOf({ cpus: 0.1 })).toBeLessThan(0.2);
    expect(await shareOf({}), "the control").toBeGreaterThan(0.2);
  });

  test("CPU: programs start and end as usual while they are being slowed down", async () => {
    const box = await sandbox(tier, { limits: { cpus: 0.3 } });
    expect((await box.sh("for n in $(seq 40); do /bin/echo $n | cat; done | wc -l")).stdout).toBe("40\n");
  });

  test("time holds while the supervisor is stopped and its channel is full of refusals", async () => {
    const script = [
      "import socket, time",
      "s, made_up = socket.socket(socket.AF_INET, socket.SOCK_DGRAM), socket.gethostbyname('a.example.test')",
      "print('up', flush=True)",
      "for _ in range(50_000): s.sendto(b'', (made_up, 9)); time.sleep(0.001)",
    ];
    const { child, until, done } = startCli(["run", ...on(tier), "--timeout", "4s", ...python(script.join("\n"))], {
      cwd: directory(),
    });
    await until("up");
    child.kill("SIGSTOP");
    const id = basename(readlinkSync(join(STATE, "last")));
    // Only the launcher and the keeper are left, waiting to report.
    expect(processesOf(id).length, "the control").toBeGreaterThan(2);
    await expect.poll(() => processesOf(id).length, { timeout: 30_000, interval: 250 }).toBeLessThanOrEqual(2);
    child.kill("SIGCONT");
    expect(await done).toMatchObject({ exitCode: 124 });
  });

  test("time: 124, even if the workload ignores signals, and its work is kept", async () => {
    const { exitCode, stderr } = await run(
      ["--timeout", "2s"],
      ["sh", "-c", "trap '' TERM INT HUP; : > kept; sleep 60"],
    );
    expect(exitCode).toBe(124);
    expect(stderr).toMatch(/limit of 2s \(--timeout\)[\s\S]*1 file: kept/);
  });
});
