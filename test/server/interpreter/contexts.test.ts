/** Contexts, failures and access, which do not depend on the tier. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { NotFoundError, TimeoutError } from "@e2b/code-interpreter";
import { beforeAll, expect, test } from "vitest";
import { smallImage } from "../../support/image.ts";
import { CONTAINER } from "../harness.ts";
import { abandon, headersOf, serveInterpreter, started, stderr, stdout } from "./support.ts";

let server;
let sandbox;
const bash = (where, code) => where.runCode(code, { language: "bash" });
const metrics = () => server.metrics.registry.metrics();

beforeAll(async () => {
  const templates = {
    base: { policy: { env: { FROM: "base" }, limits: { memory: "256MiB" } } },
    bare: { policy: { env: { FROM: "bare" } } },
    shell: { image: "shell:1", policy: { root: false } },
    admin: { image: "shell:1" },
    greedy: { policy: { egress: { allow: ["api.example.test"] } } },
    private: { tenants: ["other"] },
  };
  const tenants = {
    default: { ceiling: { ...CONTAINER, root: true }, pools: { base: 1 } },
    other: { ceiling: CONTAINER },
  };
  server = await serveInterpreter({ tenants, templates, tenantsTrustEachOther: true });
  sandbox = await server.create();
});

test("the package's default template is base, from its pool, and another is found by its name and tenant", async () => {
  const pooled = async () => /^cofferdam_start_seconds_count\{.*"pool".*\} (\d+)/m.exec(await metrics())?.[1];
  await expect.poll(metrics, { timeout: 30_000 }).toMatch(/pool_ready.* 1$/m);
  const before = Number((await pooled()) ?? 0);
  expect(stdout(await bash(await server.create(), "echo $FROM"))).toBe("base\n");
  expect(Number(await pooled())).toBe(before + 1);
  expect(stdout(await bash(await server.create("bare"), "echo $FROM"))).toBe("bare\n");
  for (const name of ["private", "constructor"]) await expect(server.create(name)).rejects.toThrow("not found");
});

test("a template's image decides which languages there are, and its policy cannot pass the ceiling", async () => {
  const files = ["/bin/bash", ...execFileSync("ldd", ["/bin/bash"], { encoding: "utf8" }).match(/\/\S+/g)];
  await smallImage(
    "shell:1",
    files.map((path) => ({ name: path.slice(1), mode: 0o755, content: readFileSync(path) })),
  );
  const small = await server.create("shell");
  expect(stdout(await bash(small, "cat /etc/image-marker"))).toBe("small\n");
  expect((await small.runCode("1")).error.value).toContain("python needs python3, which is not on this sandbox's PATH");
  await expect(small.createCodeContext({ language: "js" })).rejects.toThrow("javascript needs node");
  await expect(server.create("greedy")).rejects.toThrow("not within the ceiling");
});

test("a template with root runs everything as root, and refuses the other account", async () => {
  const admin = await server.create("admin");
  const made = await admin.commands.run("id -u >/etc/made; echo ~", { user: "root" });
  expect([made.stdout, await admin.files.read("/etc/made", { user: "root" })]).toEqual(["/root\n", "0\n"]);
  await expect(admin.commands.run("true", { user: "user" })).rejects.toThrow('cannot act as the user "user"');
  await expect(
    (await server.create("shell")).commands.run("echo >/etc/image-marker", { user: "root" }),
  ).rejects.toThrow('cannot act as the user "root"');
});

test("contexts are created, listed, restarted and removed", async () => {
  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  const run = (code) => sandbox.runCode(code, { context });
  expect(context).toEqual({ id: expect.any(String), language: "python", cwd: "/tmp" });
  expect((await sandbox.listCodeContexts()).map(({ id }) => id)).toEqual(["python", "javascript", context.id]);
  expect((await run("import os; own = os.getcwd(); own")).text).toBe("/tmp");
  expect((await sandbox.runCode("own")).error.name).toBe("NameError");

  const { execution } = await started(sandbox, "print('go')\nwhile True: pass", { context });
  await sandbox.restartCodeContext(context);
  expect((await execution).error.name).toBe("ContextRestarting");
  expect(await run("own")).toMatchObject({ error: { name: "NameError" }, executionCount: 1, logs: { stderr: [] } });

  const { text: pid } = await run("import os; os.getpid()");
  const isAlive = async () => (await sandbox.runCode(`import os; os.path.exists("/proc/${pid}")`)).text;
  expect(await isAlive()).toBe("True");
  await sandbox.removeCodeContext(context);
  await expect.poll(isAlive, { timeout: 20_000 }).toBe("False");
  await expect(run("1")).rejects.toThrow(NotFoundError);
  expect(await sandbox.listCodeContexts()).toHaveLength(2);
});

test("what cannot be done gets a reason that the package shows", async () => {
  await expect(sandbox.runCode("1", { language: "r" })).rejects.toThrow('no kernel for "r"; use one of python');
  await expect(sandbox.createCodeContext({ cwd: "/absent" })).rejects.toThrow("/absent: No such file");
  await expect(sandbox.runCode("1", { envs: { "A=B": "" } })).rejects.toThrow("400");
  expect(await sandbox.listCodeContexts()).toHaveLength(2);
});

test("each route needs a token of that very sandbox, and a context is its sandbox's alone", async () => {
  const other = await server.create("bare");
  const { id } = await sandbox.createCodeContext({ language: "bash" });
  const execute = async (where, token) => {
    const headers = { ...headersOf(where), "x-access-token": token };
    return (await server.call("POST", "/execute", { body: { code: "", context_id: id }, headers })).status;
  };
  for (const token of ["", sandbox.trafficAccessToken, other.envdAccessToken]) {
    expect(await execute(sandbox, token)).toBe(401);
  }
  expect(await execute(other, other.envdAccessToken)).toBe(404);
  expect(await execute(sandbox, sandbox.envdAccessToken)).toBe(200);
  const routes = [
    ["GET", "/contexts"],
    ["POST", "/contexts", { language: "bash" }],
    ["POST", `/contexts/${id}/restart`],
    ["DELETE", `/contexts/${id}`],
  ];
  for (const [method, path, body] of routes) {
    const status = async (headers) => (await server.call(method, path, { body, headers })).status;
    const withToken = (token) => status({ ...headersOf(sandbox), "e2b-traffic-access-token": token });
    expect([await withToken(""), await withToken(other.trafficAccessToken)]).toEqual([401, 401]);
    if (path.includes(id)) expect(await status(headersOf(other))).toBe(404);
    expect(await withToken(sandbox.trafficAccessToken)).toBe(200);
  }
});

test("a cell whose client left while it waited never runs", async () => {
  const waits = "import os, time; ran = False; print('go')\nwhile not os.path.exists('open'): time.sleep(0.01)";
  const { execution } = await started(sandbox, waits);
  await expect(sandbox.runCode("ran = True", { timeoutMs: 1 })).rejects.toThrow(TimeoutError);
  await expect.poll(() => server.auth.open, { timeout: 20_000 }).toBe(1);
  await sandbox.runCode("touch open", { language: "bash" });
  await execution;
  expect((await sandbox.runCode("ran")).text).toBe("False");
});

test.concurrent("a cell that ignores its interrupt costs the kernel, and the next cell is told", async () => {
  const context = await sandbox.createCodeContext();
  const stubborn = "import signal, time; signal.signal(2, signal.SIG_IGN); kept = 1; print('go'); time.sleep(600)";
  await abandon(server, sandbox, stubborn, { context_id: context.id });
  const next = await sandbox.runCode("kept", { context });
  expect(stderr(next)).toContain("a cell ignored its interrupt");
  expect(next).toMatchObject({ error: { name: "NameError" }, executionCount: 1 });
});

test.concurrent("a kernel that ends gives an error, and the context goes on with a new one", async () => {
  const wire = "from _cofferdam import wire\n";
  const deep = 'b\'{"type":"result","main":true,"formats":{"json":\' + b\'[\' * 50_000 + b\']\' * 50_000 + b\'}}\'';
  const pieces =
    "for at in range(0, len(m), 3000): os.write(1, b'\\0' + wire.mark + b'+' + m[at:at + 3000] + (b'+\\n' if at + 3000 < len(m) else b'>\\n'))";
  const cases = [
    ["python", "import os; os._exit(3)", "KernelDied", "exited with code 3"],
    ["python", "import os; os.abort()", "KernelDied", "signal 6"],
    ["python", `${wire}wire.send({"type": "begin", "count": "x"})`, "KernelDied", "not valid"],
    ["python", `${wire}import os; m = ${deep}\n${pieces}`, "KernelDied", "not valid"],
    [
      "python",
      "import time; held = []\nwhile True: held.append(b'x' * 8_000_000); time.sleep(0.02)",
      "MemoryError",
      "memory",
    ],
    [
      "js",
      "for (const held = []; ; await new Promise((r) => setTimeout(r, 20))) held.push(Buffer.alloc(8e6, 1))",
      "MemoryError",
      "memory",
    ],
    ["js", "process.exit(4)", "KernelDied", "exited with code 4"],
    ["bash", "sleep 600 & exit 127", "KernelDied", "exited with code 127"],
  ];
  for (const [language, code, name, reason] of cases) {
    expect((await sandbox.runCode(code, { language })).error).toMatchObject({
      name,
      value: expect.stringContaining(reason),
    });
    expect(await sandbox.runCode("", { language })).toMatchObject({
      error: undefined,
      executionCount: 1,
      logs: { stderr: [] },
    });
  }
});

test("a cell's output is cut off at its limit", async () => {
  const headers = { ...headersOf(sandbox), "x-access-token": sandbox.envdAccessToken };
  const body = JSON.stringify({ code: "while True: print('x' * 1_000_000)" });
  let [size, last] = [0, Buffer.alloc(0)];
  for await (const piece of (await fetch(`${server.url}/execute`, { method: "POST", headers, body })).body) {
    [size, last] = [size + piece.length, Buffer.concat([last.subarray(-500), piece.subarray(-500)])];
  }
  expect(`${last}`).toContain('"name":"OutputLimit"');
  expect(size / 1024 ** 2).toBeCloseTo(128, -1);
});

test("a pause keeps what contexts hold, and a copy without memory has the same contexts, empty", async () => {
  const paused = await server.create("bare");
  const context = await paused.createCodeContext({ language: "bash" });
  const kept = async (copy) => stdout(await copy.runCode('echo "[$kept]"', { context }));
  await paused.runCode("kept=1", { context });
  await paused.pause();
  await expect(kept(paused)).rejects.toThrow("is paused");
  await paused.connect();
  const [copy] = await paused.fork();
  expect([await kept(paused), await kept(copy)]).toEqual(["[1]\n", "[]\n"]);
});

test("only so much code can wait, even that of clients who have left", async () => {
  const busy = await server.create("bare");
  const { execution } = await started(busy, "echo go; sleep 600", { language: "bash" });
  const large = () => busy.runCode("#".repeat(8_000_000), { language: "bash", timeoutMs: 1 });
  for (let left = 8; left > 0; left--) await expect(large()).rejects.toThrow("Execution timed out");
  await expect(large()).rejects.toThrow("429 too much code waits");
  await expect(busy.runCode("#".repeat(9_000_000))).rejects.toThrow("413");
  await busy.restartCodeContext("bash");
  await execution;
  await expect(large()).rejects.toThrow("Execution timed out");
  await busy.kill();
});

test("a sandbox that is killed under a cell gives the package's own error", async () => {
  const doomed = await server.create("bare");
  const { execution } = await started(doomed, "echo go; sleep 600", { language: "bash" });
  await Promise.all([expect(execution).rejects.toThrow("sandbox was killed"), doomed.kill()]);
  await expect(doomed.runCode("1")).rejects.toThrow(TimeoutError);
});
