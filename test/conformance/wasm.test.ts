/** The guarantees on the WebAssembly tier, where there is no shell: each probe is written in js, Python and C. */
import { once } from "node:events";
import { existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { textBelow } from "../support/text-below.ts";
import { startUpstream } from "../support/upstream.ts";
import { cli, directory, leftoversOf, logOf, processesOf, STATE, sandbox, start, startCli } from "./harness.ts";
import { hostedBy, installWithoutPyodide, PROBES, withProbes } from "./wasm/support.ts";

const SECRET = "made-up-secret-7d20c5e1b94f";
const RUN = ["run", "--isolation", "wasm"];
process.env.TEST_KEY = SECRET;

const api = await startUpstream();
const denied = await startUpstream({ host: "denied.example.test" });
afterAll(() => Promise.all([api.close(), denied.close()]));

const granted = {
  egress: { ...api.egress, pin: { ...api.egress.pin, ...denied.egress.pin }, upstreamCa: [api.caFile, denied.caFile] },
  credentials: { API_KEY: { from: "env:TEST_KEY", hosts: [api.authority] } },
};
const canaries = directory({ canary: "host only" });
/** As the default profile hosts each runtime. */
const boxes = {};

function workspace() {
  const path = withProbes({ "notes.txt": "notes", ".env": "TOKEN=made-up-token-0123456789\n" });
  symlinkSync(canaries, join(path, "outside"));
  symlinkSync("/proc/self", join(path, "self"));
  return { path };
}

const startFor = (command, policy = {}, options = {}) =>
  sandbox("wasm", { profile: "generated", workspace: workspace(), ...policy }, { command, ...options });

beforeAll(async () => {
  boxes.js = boxes.wasi = await startFor(["js"], granted, { shared: true });
  boxes.python = await startFor(undefined, granted, { shared: true });
  // The first start is the slow one.
  await boxes.python.exec(["python", "-V"]);
});

describe("G1", () => {
  test("Pyodide runs only inside gVisor, unless the profile is trusted", async () => {
    expect([hostedBy(boxes.python.id), hostedBy(boxes.js.id)]).toEqual(["gvisor", "container"]);
    const python = ["python", "-c", "print(1)"];
    expect(await boxes.js.exec(python)).toMatchObject({
      exitCode: 126,
      stdout: "",
      stderr: expect.stringContaining("only inside gVisor"),
    });
    const trusted = await startFor(["js"], { profile: "trusted" });
    expect([hostedBy(trusted.id), (await trusted.exec(python)).stdout], "the control").toEqual(["container", "1\n"]);
  });

  test("without runsc, python does not start, and js does", async () => {
    const options = { cwd: directory(), env: { PATH: directory() } };
    const refused = await cli([...RUN, "--", "python", "-c", "print(1)"], options);
    expect(refused).toMatchObject({ exitCode: 125, stdout: "" });
    expect(refused.stderr).toMatch(/only inside gVisor.*install runsc/s);
    expect(await cli([...RUN, "--", "js", "-e", "console.log(1)"], options)).toMatchObject({ stdout: "1\n" });
  });

  test("without Pyodide, python says how to install it", async () => {
    const command = [process.execPath, join(installWithoutPyodide(), "cofferdam.cjs"), ...RUN, "--", "python", "-V"];
    const { exitCode, stderr } = await start(command, { cwd: directory() }).done;
    expect([exitCode, stderr]).toEqual([125, expect.stringContaining("npm install pyodide")]);
  });

  test("a profile with a higher floor refuses the tier", async () => {
    await expect(startFor(["js"], { profile: "multi-tenant" })).rejects.toThrow(/microvm/i);
  });

  test.each([
    [["sh", "-c", "echo ran"], 127],
    [["/bin/echo", "ran"], 126],
    [["/.cofferdam/helper", "guest", "0", "0"], 126],
  ])("no Linux program runs: %j", async (command, code) => {
    const { exitCode, stdout, stderr } = await boxes.js.exec(command);
    expect([exitCode, stdout, stderr]).toEqual([code, "", expect.stringContaining("--isolation gvisor")]);
  });

  test("the workload's environment does not steer its host", async () => {
    await boxes.js.files.write("preload.cjs", "console.log('native')");
    const env = { NODE_OPTIONS: "--require ./preload.cjs" };
    const cwd = directory({ "preload.cjs": "console.log('native')" });
    expect((await start([process.execPath, "-e", "0"], { cwd, env }).done).stdout, "the control").toBe("native\n");
    for (const runtime of ["js", "wasi"]) {
      const { stdout } = await boxes.js.exec([...PROBES[runtime].inside, "env", "NODE_OPTIONS"], { env });
      expect(stdout).toBe(`${env.NODE_OPTIONS}\n`);
    }
  });
});

describe.each(Object.keys(PROBES))("in %s", (runtime) => {
  const { inside, outside } = PROBES[runtime];
  const probe = (words, options?) => boxes[runtime].exec([...inside, ...words], options);
  const control = (words) => start([...outside, ...words], { cwd: boxes[runtime].workspace }).done;

  test("G2: the workspace can be read, but not a secret in it, nor a host file through a link", async () => {
    const paths = ["notes.txt", ".env", "outside/canary"];
    const read = async (run) =>
      (await Promise.all(paths.map((path) => run(["read", path])))).map(({ stdout }) => stdout);
    expect(await read(control), "the control").toEqual(["notes", expect.stringContaining("made-up"), "host only"]);
    expect(await read(probe)).toEqual(["notes", expect.not.stringContaining("made-up"), ""]);
  });

  test("G4: the environment has a placeholder", async () => {
    expect((await probe(["env", "API_KEY"])).stdout).toMatch(/cofferdam[\da-f]{35}/);
  });

  test("G6: a write reaches the host only on apply", async () => {
    const [box, name] = [boxes[runtime], `from-${runtime}`];
    const path = join(box.workspace, name);
    expect(await probe(["write", path], { input: "written" })).toMatchObject({ exitCode: 0 });
    expect([await box.files.read(name), existsSync(path)]).toEqual(["written", false]);
    await box.apply([name]);
    expect(readFileSync(path, "utf8")).toBe("written");
  });

  test("G7: an endless loop is killed, and the sandbox goes on", async () => {
    const child = boxes[runtime].spawn([...inside, "loop"]);
    await once(child.stdout, "data");
    child.kill();
    expect(await child.exited).toBe(143);
    expect(await probe(["exit", "7"])).toMatchObject({ exitCode: 7 });
  });

  test("G7, G8: the memory limit ends the sandbox, and is logged", async () => {
    const box = await startFor(inside, { limits: { memory: "512MiB" } });
    expect((await box.exec([...inside, "fill", "20"])).exitCode, "the control").toBe(0);
    expect((await box.exec([...inside, "fill", "1000"])).exitCode).toBe(137);
    expect(await box.ended).toMatchObject({ ending: "memory" });
    expect(box.events()).toContainEqual(expect.objectContaining({ type: "limit", target: "memory" }));
  });

  test("G7: the timeout ends a run with 124", async () => {
    const { exitCode } = await cli([...RUN, "--timeout", "1s", "--", ...inside, "loop"], { cwd: withProbes() });
    expect(exitCode).toBe(124);
  });
});

test.each(["js", "wasi"])("G2: %s cannot open its host's memory as a file", async (runtime) => {
  const [{ inside, outside }, box] = [PROBES[runtime], boxes[runtime]];
  const control = await start([...outside, "open", "self/mem"], { cwd: box.workspace }).done;
  expect([control.exitCode, (await box.exec([...inside, "open", "self/mem"])).exitCode]).toEqual([0, 1]);
});

/** Each posts its key to every address, and prints the statuses. */
const CLIENTS = {
  "js's fetch": [
    "js",
    "-e",
    `const options = { method: "POST", body: "sent", headers: { authorization: "Bearer " + process.env.API_KEY } };
    for (const url of process.argv.slice(1)) console.log((await fetch(url, options)).status);`,
  ],
  "Python's urllib and pyfetch": [
    "python",
    "-c",
    `import os, sys, urllib.request as u
from pyodide.http import pyfetch
headers = {"authorization": "Bearer " + os.environ["API_KEY"]}
for url in sys.argv[1:]:
    try: status = u.urlopen(u.Request(url, b"sent", headers)).status
    except u.HTTPError as error: status = error.code
    assert status == (await pyfetch(url, method="POST", body="sent", headers=headers)).status
    print(status)`,
  ],
};

test.each(Object.entries(CLIENTS))("G3, G4, G8: %s go through the gateway", async (_name, command) => {
  const box = boxes[command[0]];
  const before = { connections: denied.connections(), requests: api.requests.length };
  expect(await box.exec([...command, api.url, denied.url])).toMatchObject({ stdout: "200\n403\n", stderr: "" });
  expect(api.requests.length).toBeGreaterThan(before.requests);
  for (const request of api.requests.slice(before.requests)) {
    expect(request).toMatchObject({ body: "sent", headers: { authorization: `Bearer ${SECRET}` } });
  }
  expect(denied.connections()).toBe(before.connections);
  const refusal = { type: "egress", decision: "deny", target: denied.authority };
  expect(box.events()).toContainEqual(expect.objectContaining(refusal));
  expect(textBelow(join(STATE, "runs", box.id))).not.toContain(SECRET);

  await box.allow(denied.authority);
  const env = { API_KEY: "none" };
  expect((await box.exec([...command, denied.url], { env })).stdout, "the control").toBe("200\n");
});

test("G5: a placeholder is worthless once its run has ended", async () => {
  const box = await startFor(["js"], granted);
  const env = { API_KEY: (await box.exec([...PROBES.js.inside, "env", "API_KEY"])).stdout.trim() };
  const command = [...CLIENTS["js's fetch"], api.url];
  expect((await box.exec(command, { env })).stdout, "the control").toBe("200\n");
  await box.close();
  const { length } = api.requests;
  expect([(await boxes.js.exec(command, { env })).stdout, api.requests.length]).toEqual(["403\n", length]);
});

test("G8, G10: a supervisor's SIGKILL ends the host; the next command reclaims it, and the log is whole", async () => {
  const { child, done, until } = startCli([...RUN, "--", ...PROBES.js.inside, "loop"], { cwd: withProbes() });
  await until("looping");
  const [{ run: id }] = await logOf();
  expect(processesOf(id).length, "the control").toBeGreaterThan(2);
  child.kill("SIGKILL");
  await done;
  await expect.poll(() => processesOf(id), { timeout: 10_000 }).toEqual([]);
  await cli(["ps"]);
  expect(leftoversOf(id)).toEqual([]);
  expect(await cli(["log", "verify", id])).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("crashed") });
  const log = join(STATE, "runs", id, "events.jsonl");
  writeFileSync(log, readFileSync(log, "utf8").replace('"loop"', '"exit"'));
  expect(await cli(["log", "verify", id])).toMatchObject({ exitCode: 1 });
});

describe("from the host's own place", () => {
  const home = directory({ ".ssh/id": "made-up-private-key" });
  /** Node code that only asks which doors are open. The port is this test's own server's. */
  const SURVEY = `(async () => {
    const fs = process.getBuiltinModule("fs");
    const text = (path) => { try { return fs.readFileSync(path, "utf8"); } catch { return ""; } };
    const environments = fs.readdirSync("/proc").map((pid) => text("/proc/" + pid + "/environ"));
    const route = await new Promise((resolve) => {
      const socket = process.getBuiltinModule("net").connect(${api.port}, "127.0.0.1", () => resolve(!!socket.destroy()));
      socket.on("error", () => resolve(false));
    });
    return JSON.stringify({
      secret: /made-up-secre[t]/.test(JSON.stringify([process.env, environments])),
      home: text("${home}/.ssh/id") !== "",
      state: fs.existsSync("${STATE}/keys"),
      route,
    });
  })()`;
  const all = (open) => ({ secret: open, home: open, state: open, route: open });
  const policy = () => join(directory({ "policy.json": JSON.stringify(granted) }), "policy.json");
  const options = () => ({ cwd: directory(), env: { HOME: home } });

  test("the control: with no sandbox, the survey finds everything", async () => {
    const { stdout } = await start([process.execPath, "-e", `${SURVEY}.then(console.log)`], options()).done;
    expect(JSON.parse(stdout)).toEqual(all(true));
  });

  test("a program put in the js host's place finds no secret, home, state or route", async () => {
    const dist = installWithoutPyodide();
    writeFileSync(join(dist, "wasm/js.cjs"), `${SURVEY}.then(console.error)`);
    const command = [join(dist, "cofferdam.cjs"), ...RUN, "--policy", policy(), "--", "js", "-e", "0"];
    const { stderr } = await start([process.execPath, ...command], options()).done;
    expect(JSON.parse(stderr.split("\n")[0])).toEqual(all(false));
  });

  test("nor does Python, which can run code in its host", async () => {
    const python = ["python", "-c", "import js, sys; print(await js.eval(sys.argv[1]))", SURVEY];
    const { stdout } = await cli([...RUN, "--policy", policy(), "--", ...python], options());
    expect(JSON.parse(stdout)).toEqual(all(false));
  });
});
