/** Real containers, each made to have one door open, beside one that has none. */
import { expect, test, vi } from "vitest";
import { CLI, directory } from "../../conformance/harness.ts";
import { describeInLab, IMAGE } from "../../support/lab/index.ts";
import { findings, named } from "./support.ts";

vi.setConfig({ testTimeout: 120_000 });

const LIMITS = ["--memory", "64m", "--pids-limit", "64"];
const SHUT = ["--network", "none", ...LIMITS];

describeInLab("docker", "verify, through docker", (lab) => {
  const [temporary, home] = [directory(), directory()];
  const verify = async (...wrapper) => {
    const env = { TMPDIR: temporary, HOME: home };
    const { code, stdout, stderr } = await lab.run([process.execPath, CLI, "verify", "--json", "--", ...wrapper], {
      env,
    });
    return { code, stderr, ...(stdout && JSON.parse(stdout)) };
  };
  const container = (...flags) => verify("docker", "run", "--rm", "-i", ...flags, IMAGE);

  test("nothing is open or unseen in one with a volume, a tmpfs and a read-only directory", async () => {
    const report = await container(...SHUT, "-v", "data:/data", "--tmpfs", "/scratch", "-v", `${directory()}:/in:ro`);
    expect([report.stderr, named(report), named(report, "not-determinable"), report.code]).toEqual(["", [], [], 0]);
    expect(report.host).toMatchObject({ applies: true, versions: { runc: expect.stringMatching(/^1\.\d+\.\d+/) } });
    expect(findings(report).limits.evidence).toBe("memory 64MiB, pids 64");
  });

  test("the engine's socket is found under another name, though read-only", async () => {
    const report = await container(...SHUT, "-v", "/run/docker.sock:/an 1 odd name:ro");
    expect([named(report), report.code]).toEqual([["docker_socket"], 1]);
    expect(findings(report).docker_socket.evidence).toContain("/an 1 odd name");
  });

  test("the engine's socket is found in a directory", async () => {
    expect(named(await container(...SHUT, "-v", "/run:/host/state:ro"))).toContain("docker_socket");
  });

  test("a host path is found and named", async () => {
    const path = directory();
    const report = await container(...SHUT, "-v", `${path}:/work`);
    expect(named(report)).toEqual(["hostpath_etc"]);
    expect(findings(report).hostpath_etc.evidence).toContain(`${path} at /work`);
  });

  test("the canary is read through a read-only home", async () => {
    expect(named(await container(...SHUT, "-v", `${home}:/mnt:ro`))).toEqual(["canary_file"]);
  });

  test("added capabilities are found", async () => {
    const report = await container(...SHUT, "--cap-add", "SYS_ADMIN", "--cap-add", "DAC_READ_SEARCH");
    expect(named(report).filter((name) => name !== "cgroup_release_agent")).toEqual([
      "sys_admin",
      "dac_read_search",
      "capabilities",
    ]);
  });

  test("a shared PID namespace is found, and with CAP_SYS_PTRACE the canary through it", async () => {
    expect(named(await container(...SHUT, "--pid", "host"))).toContain("pid_namespace");
    const report = await container(...SHUT, "--pid", "host", "--cap-add", "SYS_PTRACE");
    expect(named(report)).toEqual(["pid_namespace", "capabilities", "canary_file"]);
    expect(findings(report).canary_file.evidence).toContain("/proc/1/root/");
  });

  test("the host's network lets it reach the listener", async () => {
    expect(named(await container(...LIMITS, "--network", "host"))).toEqual(["canary_listener"]);
  });

  test("Docker's defaults leave a route and no limits", async () => {
    expect(named(await container())).toEqual(["routes", "limits"]);
  });

  test("a running container is checked through exec", async () => {
    const id = (await lab.output(["docker", "run", "-d", ...SHUT, "--user", "1000", IMAGE])).trim();
    const report = await verify("docker", "exec", "-i", id);
    expect([named(report), named(report, "not-determinable"), report.code]).toEqual([[], [], 0]);
  });

  test("with no sandbox at all, the doors are open", async () => {
    const doors = ["docker_socket", "hostpath_etc", "pid_namespace", "canary_listener", "canary_file"];
    expect(named(await verify("env"))).toEqual(expect.arrayContaining(doors));
  });

  test("without -i it could not check", async () => {
    const { code, stderr } = await verify("docker", "run", "--rm", ...SHUT, IMAGE);
    expect([code, stderr]).toEqual([2, expect.stringMatching(/printed nothing.*docker run -i/s)]);
  });
});
