/** `cofferdam run`, as a shell or a script sees it. */
import { createHash, randomBytes } from "node:crypto";
import { chmodSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CLI, cli, directory, logOf, on, pods, STATE, start, startCli, TIERS, target } from "./harness.ts";

describe.each(TIERS)("on %s", (tier) => {
  const run = (words, options = {}, flags = []) =>
    cli(["run", ...on(tier), ...flags, "--", ...words], { cwd: directory(), ...options });

  test("arguments arrive byte for byte, and stdout is the workload's alone", async () => {
    const words = ["a != b $x", "", "--policy", "--", "é\n*", "'\"\\"];
    const { stdout, stderr } = await run(["printf", "%s|", ...words]);
    expect(stdout).toBe(`${words.join("|")}|`);
    expect(stderr).toMatch(new RegExp(`^cofferdam: run [0-9a-f]{12} on ${tier}( \\(emulated\\))?, exit 0`, "m"));
  });

  test("so do arguments that are not UTF-8", async () => {
    const line = ['"$@" "$(printf "a\\377")"', "sh", process.execPath, CLI, "run", ...on(tier), "--"];
    const { stdout } = await start(["sh", "-c", ...line, "sh", "-c", 'printf %s "$0" | od -An -tx1'], {
      cwd: directory(),
    }).done;
    expect(stdout).toBe(" 61 ff\n");
  });

  test.each([
    [["sh", "-c", "exit 7"], 7],
    [["sh", "-c", "kill -TERM $$"], 143],
    [["no-such-program"], 127],
    [["/etc/passwd"], 126],
  ])("%j exits %i", async (words, exitCode) => {
    expect(await run(words)).toMatchObject({ exitCode });
  });

  test("binary data flows through stdin and stdout, into a file that is appended to", async () => {
    const data = randomBytes(8 << 20);
    const cwd = directory();
    const out = join(directory({ out: "first" }), "out");
    await start(["sh", "-c", '"$@" >> "$0"', out, process.execPath, CLI, "run", ...on(tier), "--", "cat"], {
      cwd,
      input: data,
    }).done;
    const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");
    expect(digest(readFileSync(out))).toBe(digest(Buffer.concat([Buffer.from("first"), data])));
  });

  test("a reader that goes away ends the writer, as a pipe would", async () => {
    const script = '{ "$@"; echo $? >&2; } | head -n 1';
    const { stdout, stderr } = await start(
      ["sh", "-c", script, "sh", process.execPath, CLI, "run", ...on(tier), "--", "yes"],
      { cwd: directory() },
    ).done;
    expect(stdout).toBe("y\n");
    expect(stderr).toMatch(/\n141\n$/);
  });

  test("it ends with the command, though stdin is open and a background job holds stdout", async () => {
    expect(await run(["sh", "-c", "sleep 600 & echo done"], { input: null })).toMatchObject({
      exitCode: 0,
      stdout: "done\n",
    });
  });

  test.each(["SIGINT", "SIGTERM"])("%s reaches the workload", async (signal) => {
    const script = `trap 'echo caught; exit 3' ${signal.slice(3)}; echo ready; while :; do sleep 0.1; done`;
    const running = startCli(["run", ...on(tier), "--", "sh", "-c", script], { cwd: directory() });
    await running.until("ready");
    running.child.kill(signal);
    expect(await running.done).toMatchObject({ exitCode: 3, stdout: "ready\ncaught\n" });
  });

  test("a run that changed nothing leaves only its log, which is in the design's format", async () => {
    await run(["true"]);
    const events = await logOf();
    expect(readdirSync(join(STATE, "runs", events[0].run))).toEqual(["events.jsonl"]);
    // A server also logs the timeouts that it sets, and to whom it hands the run. A pod logs its canary.
    const policies = Array(target.isServer ? 4 : pods.processesOf ? 2 : 1).fill("policy");
    expect(events.map(({ type }) => type)).toEqual(["run.start", ...policies, "exec", "exit", "run.end"]);
    expect(events[0]).toMatchObject({ isolation: tier, version: 1 });
    for (const [index, event] of events.entries()) {
      expect(event).toMatchObject({ seq: index + 1, run: events[0].run, time: new Date(event.time).toISOString() });
      expect(event.parent).toBeLessThanOrEqual(Math.max(index, 1));
    }
  });

  test("the receipt names what was refused and changed, and shows no control character", async () => {
    const script = "curl -s https://refused.example.test >/dev/null; touch \"$(printf 'a\\033[2Jb')\"";
    const { stderr } = await run(["sh", "-c", script], { cwd: directory({ ".env": "KEY=made-up" }) });
    expect(stderr).toMatch(/refused +refused\.example\.test:443: .*--allow refused\.example\.test\n/);
    expect(stderr).toMatch(/hidden +\.env\n/);
    expect(stderr).toMatch(/changed +1 file: a\\x1b\[2Jb\n.*cofferdam diff (\w+) .*cofferdam apply \1\n/);
  });

  test("--apply applies only after success", async () => {
    const cwd = directory();
    await run(["sh", "-c", "touch failed; exit 1"], { cwd }, ["--apply"]);
    expect(await run(["touch", "made"], { cwd }, ["--apply"])).toMatchObject({ exitCode: 0, stdout: "" });
    expect(readdirSync(cwd)).toEqual(["made"]);
  });

  test("--env passes what it names, and a program outside the system's directories is shown alone", async () => {
    const bin = directory({ agent: '#!/bin/sh\necho "$A $B [$C]"; ls "$(dirname $0)"', neighbour: "" });
    chmodSync(join(bin, "agent"), 0o755);
    const env = { B: "host", C: "host", PATH: `${bin}:${process.env.PATH}` };
    expect(await run(["agent"], { env }, ["--env", "A=given", "--env", "B"])).toMatchObject({
      stdout: "given host []\nagent\n",
    });
  });
});

describe("G1: it never runs under less than was asked", () => {
  async function refused(flags, pattern, { env = {}, through = [] } = {}) {
    const result = await start([...through, process.execPath, CLI, "run", ...flags, "--", "/bin/echo", "ran"], {
      cwd: directory(),
      env,
    }).done;
    expect(result).toMatchObject({ exitCode: 125, stdout: "", stderr: expect.stringMatching(pattern) });
  }

  test("the default is gVisor", async () => {
    expect(await cli(["run", "echo", "ran"], { cwd: directory() })).toMatchObject({
      stdout: "ran\n",
      stderr: expect.stringContaining("on gvisor"),
    });
  });

  test("without runsc, it says how to install it", () =>
    refused([], /runsc: not found.*\n.*apt-get install runsc/, { env: { PATH: directory() } }));

  test("a runsc in the workspace is not run", async () => {
    const cwd = directory({ "bin/runsc": "#!/bin/sh\n: > $0.ran" });
    chmodSync(join(cwd, "bin/runsc"), 0o755);
    const link = join(directory(), "link");
    symlinkSync(cwd, link);
    const env = { PATH: `${cwd}/bin:${link}/bin:bin:${process.env.PATH}` };
    expect(await cli(["run", "true"], { cwd, env })).toMatchObject({ exitCode: 0 });
    expect(existsSync(join(cwd, "bin/runsc.ran"))).toBe(false);
    await cli(["run", "true"], { cwd: directory(), env });
    expect(existsSync(join(cwd, "bin/runsc.ran")), "the control").toBe(true);
  });

  test("a bound secret that the host's shell has put into the command, which then reaches no log", async () => {
    const secret = "made-up-secret-0123456789";
    const policy = join(
      directory({ "p.yaml": 'credentials: { KEY: { from: "env:KEY", hosts: [api.example.test] } }' }),
      "p.yaml",
    );
    const env = { KEY: secret, COFFERDAM_HOME: directory() };
    await refused(["--policy", policy, "--env", `OTHER=x${secret}`], /real value of KEY/, { env });
    const result = await cli(["run", "--policy", policy, "--", "echo", secret], { cwd: directory(), env });
    expect(result).toMatchObject({ exitCode: 125, stdout: "" });
    expect((await start(["grep", "-rl", secret, env.COFFERDAM_HOME]).done).stdout).toBe("");
  });

  test("a tier below the floor", () => refused(["--isolation", "container"], /generated/));
  test("without QEMU, it says how to install it", () =>
    refused(["--isolation", "microvm"], /apt-get install.* qemu-system-x86/, { env: { PATH: directory() } }));
  test("an image on a tier that takes none", () =>
    refused(["--isolation", "wasm", "--image", "example.test/image"], /takes no image/));
  test("an unknown flag", () => refused(["--alow", "x"], /--allow/));
  test("a mount over the sandbox's own directories", () => refused(["--mount", `${directory()}:/proc/x`], /clash/));

  test("a log that cannot be written", async () => {
    const file = join(directory(), "file");
    writeFileSync(file, "");
    await refused([], /cannot use the state directory.*\n.*COFFERDAM_HOME/, {
      env: { COFFERDAM_HOME: join(file, "state") },
    });
  });

  test("a state directory on an overlay, as inside Docker", async () => {
    const top = directory({ "lower/x": "", "upper/x": "", "work/x": "", "state/x": "" });
    const mount = `mount -t overlay -o userxattr,lowerdir=${top}/lower,upperdir=${top}/upper,workdir=${top}/work o ${top}/state; exec "$@"`;
    const through = [
      "unshare",
      "--user",
      "--map-user=1234",
      "--map-group=1234",
      "--keep-caps",
      "--mount",
      "sh",
      "-c",
      mount,
      "sh",
    ];
    await refused(on("container"), /is on an overlay.*\n[\s\S]*COFFERDAM_HOME/, {
      env: { COFFERDAM_HOME: `${top}/state/s` },
      through,
    });
  });

  test("user namespaces that are used up, with the setting that fixes it", async () => {
    const limit = [
      "unshare",
      "--user",
      "--map-user=1234",
      "--map-group=1234",
      "--keep-caps",
      "sh",
      "-c",
      'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"',
      "sh",
    ];
    const env = { COFFERDAM_HOME: directory() };
    await refused(on("container"), /sysctl -w user\.max_user_namespaces/, { env, through: limit });
    const doctor = await start([...limit, process.execPath, CLI, "doctor", "container"], { env }).done;
    expect(doctor).toMatchObject({
      exitCode: 1,
      stdout: expect.stringContaining("sysctl -w user.max_user_namespaces"),
    });
  });
});

test("doctor tries each tier, and leaves no run behind", async () => {
  const env = { COFFERDAM_HOME: directory() };
  const { exitCode, stdout } = await cli(["doctor", "--json", ...TIERS], { env });
  expect(JSON.parse(stdout)).toMatchObject({ ready: true, tiers: TIERS.map((tier) => ({ tier, works: true })) });
  expect([exitCode, readdirSync(env.COFFERDAM_HOME)]).toEqual([0, []]);
  const without = await cli(["doctor", "container", "gvisor"], { env: { ...env, PATH: directory() } });
  expect(without).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/container +works[\s\S]*apt-get install runsc/),
  });
});
