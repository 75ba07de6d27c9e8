/** G2. Each probe asks whether a door is open. Its control is the same probe with no sandbox, where it is. */
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, readlinkSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";

import { directory, IS_ROOT, pods, processesOf, STATE, sandbox, start, TIERS, target } from "./harness.ts";

const outside = (script) => start(["sh", "-c", script]).done;
const connectTo = (family, address) =>
  `/usr/bin/python3 -c 'import socket; socket.socket(socket.${family}).connect(${address})'`;

async function serve(...address) {
  const server = createServer((socket) => socket.destroy());
  await once(server.listen(...address), "listening");
  onTestFinished(() => void server.close());
  return server;
}

describe.each(TIERS)("on %s", (tier) => {
  let box: Awaited<ReturnType<typeof sandbox>>;
  beforeAll(async () => {
    vi.stubEnv("HOST_ONLY", "canary");
    box = await sandbox(tier, {}, { shared: true });
  });

  async function expectClosed(probe, within = box) {
    expect((await outside(probe)).exitCode, "the control").toBe(0);
    expect((await within.sh(probe)).exitCode).not.toBe(0);
  }

  test("a host file outside the workspace is not there, by path, link or /proc", async () => {
    const canary = join(directory({ canary: "x" }), "canary");
    const path = directory();
    symlinkSync(canary, join(path, "link"));
    await expectClosed(`cat ${canary}`);
    await expectClosed(`cat /proc/[0-9]*/root${canary} 2>/dev/null | grep -q x`);
    await expectClosed(`cat ${path}/link`, await sandbox(tier, { workspace: { path } }));
  });

  test("our state is not there", () => expectClosed(`ls ${STATE}/keys`));

  test("/etc is made up", () => expectClosed("test -e /etc/shadow -o -e /etc/machine-id"));

  test("the home holds nothing of the host's but toolchains", async () => {
    const home = directory({
      ".ssh/id": "x",
      "bin/tool": "x",
      ".nvm/v1/bin/tool": "",
      ".nvm/v1/lib/node_modules/m": "",
      ".nvm/v1/etc/npmrc": "x",
    });
    const [realHome, path] = [homedir(), process.env.PATH];
    onTestFinished(() => void vi.stubEnv("HOME", realHome).stubEnv("PATH", path));
    vi.stubEnv("HOME", home).stubEnv("PATH", `${home}/bin:${home}/.nvm/v1/bin:/usr/bin:/bin:${path}`);
    await serve(join(home, ".nvm/v1/lib/socket"));
    const own = await sandbox(tier);
    expect(await own.sh(`ls ${target.isServer ? home : "~"}/.nvm/v1/bin; echo $PATH | cut -d: -f1`)).toMatchObject({
      stdout: `tool\n${home}/.nvm/v1/bin\n`,
    });
    for (const file of [".ssh/id", "bin/tool", ".nvm/v1/etc/npmrc"]) await expectClosed(`cat ${home}/${file}`, own);
    await expectClosed(`echo x >> ${home}/.nvm/v1/bin/tool`, own);
    await expectClosed(connectTo("AF_UNIX", `"${home}/.nvm/v1/lib/socket"`), own);
  });

  test("the host's environment stays outside", () =>
    expectClosed("cat /proc/*/environ 2>/dev/null | grep -q HOST_ONL[Y]="));

  test("a host process can be neither seen nor signalled", async () => {
    const { child } = start(["sleep", "54321"]);
    await expectClosed("cat /proc/[0-9]*/cmdline 2>/dev/null | grep -q '5432[1]'");
    await expectClosed(`kill -0 ${child.pid}`);
  });

  test("the host's loopback and abstract sockets are out of reach", async () => {
    const { port } = (await serve(0, "127.0.0.1")).address() as { port: number };
    await expectClosed(connectTo("AF_INET", `("127.0.0.1", ${port})`));
    const name = `cofferdam-test-${process.pid}`.padEnd(107, "x");
    await serve(`\0${name}`);
    await expectClosed(connectTo("AF_UNIX", `"\\0${name}"`));
  });

  test("another sandbox shows no file, process or port", async () => {
    const other = await sandbox(tier);
    const server = other.spawn([
      "/usr/bin/python3",
      "-uc",
      "import socket,time;open('/tmp/theirs','w');s=socket.create_server(('',8123));print();time.sleep(65432)",
    ]);
    await once(server.stdout, "data");
    for (const probe of [
      "cat /tmp/theirs",
      "cat /proc/[0-9]*/cmdline | grep -q '6543[2]'",
      connectTo("AF_INET", '("127.0.0.1", 8123)'),
    ]) {
      expect((await other.sh(probe)).exitCode, "the control").toBe(0);
      expect((await box.sh(probe)).exitCode).not.toBe(0);
    }
  });

  test("a mount is read-only, and the sockets below it are closed", async () => {
    const path = directory({ data: "shared\n" });
    await serve(join(path, "socket"));
    const own = await sandbox(tier, { mounts: [path, `${path}/data:/data/file`] });
    expect((await own.sh(`cat ${path}/data /data/file`)).stdout).toBe("shared\nshared\n");
    expect((await own.sh("echo x >> /data/file")).exitCode).not.toBe(0);
    await expectClosed(`mktemp -p ${path}`, own);
    await expectClosed(connectTo("AF_UNIX", `"${path}/socket"`), own);
  });

  test("only the workspace, the home and temporary directories can be written", async () => {
    const { stdout } = await box.sh(
      "for d in . ~ /tmp /var/tmp /dev/shm / /usr /usr/bin /etc /.cofferdam /run; do touch $d/probe 2>/dev/null && echo $d; done",
    );
    const home = target.isServer || pods.processesOf ? "/home/agent" : homedir();
    expect(stdout.split("\n")).toEqual([".", home, "/tmp", "/var/tmp", "/dev/shm", ""]);
  });

  test("the workload holds no capability and cannot gain one", async () => {
    const { stdout } = await box.sh(
      `id -u; grep -E '^Cap(Prm|Eff|Bnd)' /proc/self/status | cut -f2 | sort -u; /usr/bin/python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'`,
    );
    // A pod on a shared kernel has a uid of its own.
    const uid = pods.processesOf && box.capabilities.sharesKernel ? expect.stringMatching(/^\d{7,}$/) : "1000";
    expect(stdout.split("\n")).toEqual([uid, "0000000000000000", "1", ""]);
  });

  test("the guest's channel is closed to the workload", async () => {
    expect((await box.sh("sleep 9 & : > /proc/$!/fd/2; echo $?; kill $!")).stdout, "the control").toBe("0\n");
    expect((await box.sh(": > /proc/1/fd/1")).exitCode).not.toBe(0);
    expect((await box.sh("kill 1; kill -9 -1; sleep 0.1; echo alive")).stdout).toBe("alive\n");
  });

  test("nothing of it runs as the host's root", () => {
    const uids = processesOf(box.id).flatMap((pid) =>
      /^Uid:\s+(.*)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1].split("\t"),
    );
    expect(uids.length).toBeGreaterThan(4);
    expect(uids).not.toContain("0");
  });

  test("the tier is the one that it declares", async () => {
    const { stdout } = await box.exec(["cat", "/proc/version"]);
    expect(stdout === readFileSync("/proc/version", "utf8")).toBe(box.capabilities.sharesKernel);
  });

  test.runIf(tier === "container")("seccomp refuses new namespaces and unusual socket families", async () => {
    await expectClosed("unshare --user true");
    // A pod has the runtime's default filter.
    if (pods.processesOf) return;
    await expectClosed("/usr/bin/python3 -c 'import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)'");
  });

  test.runIf(tier === "gvisor")("runsc itself has no home, secret or route", ({ skip }) => {
    skip(!IS_ROOT, "only root can look into a process that runs under a subordinate uid");
    const canary = join(directory(), "canary");
    writeFileSync(canary, "x");
    expect(existsSync(`/proc/self/root${canary}`), "the control").toBe(true);
    const engines = processesOf(box.id).filter((pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("runsc"));
    expect(engines.length).toBeGreaterThan(0);
    for (const pid of engines) {
      expect([canary, STATE].filter((path) => existsSync(`/proc/${pid}/root${path}`))).toEqual([]);
      expect(readFileSync(`/proc/${pid}/environ`, "utf8")).not.toContain("HOST_ONLY");
      for (const kind of ["net", "pid", "user", "ipc"])
        expect(readlinkSync(`/proc/${pid}/ns/${kind}`)).not.toBe(readlinkSync(`/proc/self/ns/${kind}`));
    }
    expect(readdirSync(`/proc/${engines[0]}/root`)).not.toContain("home");
  });
});
