import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { beforeAll, describe, expect, test } from "vitest";
import { CLI, directory, pods, sandbox, start, TIERS, target } from "./harness.ts";

describe.each(TIERS)("on %s", (tier) => {
  let box: Awaited<ReturnType<typeof sandbox>>;
  beforeAll(async () => {
    box = await sandbox(
      tier,
      { env: { FROM_POLICY: "p" }, workspace: { path: directory({ "sub/file": "text" }) } },
      { shared: true },
    );
  });

  test("exec takes a directory, variables and input, and keeps the two outputs apart", async () => {
    const result = await box.sh("cat file -; echo $FROM_POLICY$OWN >&2; exit 3", {
      cwd: "sub",
      env: { OWN: "o" },
      input: " é",
    });
    expect(result).toEqual({ exitCode: 3, stdout: "text é", stderr: "po\n" });
  });

  test("a timeout, a signal or too much output ends the program and not the sandbox", async () => {
    expect(await box.sh("sleep 60 & wait", { timeout: "200ms" })).toMatchObject({ exitCode: 124 });
    await expect(box.exec(["sleep", "60"], { signal: AbortSignal.timeout(200) })).rejects.toThrow(/timeout/);
    await expect(box.exec(["yes"], { maxOutput: 1 << 20 })).rejects.toThrow(/larger than 1MiB/);
    await expect.poll(async () => (await box.sh("pgrep -x 'sleep|yes'")).exitCode).toBe(1);
  });

  test("a workload that keeps stopping every process cannot hold up a timeout", async () => {
    const own = await sandbox(tier);
    await once(own.spawn(["sh", "-c", "echo; while :; do kill -STOP -1; done 2>/dev/null"]).stdout, "data");
    for (let round = 0; round < 4; round++) {
      expect(await own.exec(["sleep", "60"], { timeout: "50ms" })).toMatchObject({ exitCode: 124 });
    }
  });

  test("bad commands are refused, and say why", async () => {
    await expect(box.exec([])).rejects.toThrow(/empty/);
    await expect(box.exec("ls -l")).rejects.toThrow(/array of strings/);
    await expect(box.exec(["echo", "a\0b"])).rejects.toThrow(/NUL/);
    await expect(box.exec(["echo", "x".repeat(5 << 20)])).rejects.toThrow(/4MiB/);
    await expect(box.exec(["true"], { timeout: "soon" })).rejects.toThrow(/no timeout/);
    expect(await box.exec(["true"], { cwd: "missing" })).toMatchObject({ exitCode: 126 });
  });

  test("spawn streams both ways", async () => {
    const cat = box.spawn(["cat"]);
    for (const word of ["one", "two"]) {
      cat.stdin.write(word);
      expect(`${await once(cat.stdout, "data")}`).toBe(word);
    }
    cat.kill("SIGINT");
    expect(await cat.exited).toBe(130);
  });

  test("output that nobody reads holds up that program alone, and none of it is lost", async () => {
    const slow = box.spawn(["sh", "-c", "head -c 20M /dev/zero; : > /tmp/all-written"]);
    expect((await box.sh("sleep 0.5; ls /tmp/all-written")).exitCode).not.toBe(0);
    expect(slow.stdout.readableLength).toBeLessThan(1 << 20);
    expect(await text(slow.stdout)).toHaveLength(20 << 20);
  });

  test("a terminal has the size asked for, and its output is filtered", async () => {
    const child = box.spawn(["sh", "-c", "stty size; printf '\\033]52;c;eA==\\007end'"], {
      terminal: { columns: 91, rows: 17 },
    });
    expect(await text(child.stdout)).toBe("17 91\r\nend");
  });

  test("on a terminal, an empty write returns and a password prompt finds /dev/tty", async () => {
    const code =
      "import getpass, os; os.write(1, b''); os.close(os.open('/dev/tty', os.O_RDWR)); print(getpass.getpass('key: ').upper())";
    const child = box.spawn(["sh", "-c", 'echo | /usr/bin/python3 -c "$0"', code], {
      terminal: { columns: 80, rows: 24 },
    });
    expect(`${await once(child.stdout, "data")}`).toBe("key: ");
    const rest = text(child.stdout.pause());
    child.stdin.write("typed\r");
    expect(await rest).toBe("\r\nTYPED\r\n");
    expect((await box.sh(": < /dev/tty")).exitCode, "without a terminal").not.toBe(0);
  });

  test("files are written, read, listed, renamed and removed inside", async () => {
    const data = randomBytes(3 << 20);
    await box.files.write("new/dir/data\n.bin", data);
    expect((await box.files.readBytes("new/dir/data\n.bin")).equals(data)).toBe(true);
    await box.files.mkdir("new/dir/a");
    expect(await box.files.list("new/dir")).toMatchObject([
      { name: "a", type: "directory" },
      { name: "data\n.bin", type: "file", size: 3 << 20 },
    ]);
    await box.files.rename("new", "renamed");
    expect(await box.files.stat("new")).toBeUndefined();
    await box.files.remove("renamed");
    await expect(box.files.read("renamed")).rejects.toMatchObject({ code: "file", cause: { code: "ENOENT" } });
    expect(readdirSync(box.workspace)).toEqual(["sub"]);
  });

  test("no path or link given to files leads to the host", async () => {
    const host = directory({ canary: "x" });
    await box.exec(["ln", "-s", join(host, "canary"), "/tmp/link"]);
    await expect(box.files.read("/tmp/link")).rejects.toThrow(/no such file/);
    await box.files.write(join(host, "canary"), "inside");
    expect([await box.files.read("/tmp/link"), readFileSync(join(host, "canary"), "utf8")]).toEqual(["inside", "x"]);
  });

  test("close ends what runs, keeps the work, and refuses more", async () => {
    const own = await sandbox(tier);
    await own.files.write("kept", "1\n");
    const { exited } = own.spawn(["sleep", "600"]);
    expect(await own.close()).toMatchObject({ ending: "closed", changes: [{ path: "kept", status: "added" }] });
    expect(await exited).toBe(137);
    await expect(own.exec(["true"])).rejects.toThrow(/has ended/);
    expect(await own.diff()).toContain("+1\n");
    await own.apply();
    expect(readdirSync(own.workspace)).toEqual(["kept"]);
  });

  test("many sandboxes live in one process, which is left with no more descriptors than before", async () => {
    const descriptors = () => readdirSync("/proc/self/fd").length;
    const before = descriptors();
    const boxes = await Promise.all(Array.from({ length: 8 }, () => sandbox(tier)));
    const results = await Promise.all(boxes.map((each) => each.sh("echo $COFFERDAM_RUN >> mine; cat mine")));
    expect(results.map(({ stdout }) => stdout.trim())).toEqual(boxes.map(({ id }) => id));
    await Promise.all(boxes.map((each) => each.discard()));
    // Two connections to a cluster's API server are kept.
    await expect.poll(descriptors).toBeLessThanOrEqual(before + (pods.processesOf ? 2 : 0));
  });

  test("a program that uses the library exits by itself once it has closed its sandbox", async () => {
    const script = `import { Sandbox } from ${JSON.stringify(join(CLI, "../index.js"))};
      const box = await Sandbox.create(${JSON.stringify(target.policy({ profile: "trusted", isolation: tier }))});
      process.stdout.write((await box.exec(["echo", "hello"])).stdout);
      await box[Symbol.asyncDispose]();`;
    const { done } = start([process.execPath, "--input-type=module", "-e", script], { cwd: directory() });
    expect(await done).toMatchObject({ exitCode: 0, stdout: "hello\n", stderr: "" });
  });
});
