/** The unmodified package, inside one sandbox. E2B_TEST_TIER=gvisor runs it there. */
import { createHash, randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  AuthenticationError,
  CommandExitError,
  FileNotFoundError,
  InvalidArgumentError,
  NotFoundError,
  Sandbox,
  TimeoutError,
} from "e2b";
import { beforeAll, describe, expect, test } from "vitest";
import { CONTAINER } from "../harness.ts";
import { enveloped, headersOf, output, raw, send, serveE2b, soon } from "./support.ts";

let server;
let sandbox;
let other;
const run = (command, options = {}) => output(sandbox, command, options);
const sha = (bytes) => createHash("sha256").update(bytes).digest("hex");
const isAlive = async (pid) => (await run(`kill -0 ${pid} 2>/dev/null && echo yes || true`)) === "yes\n";

beforeAll(async () => {
  server = await serveE2b({
    tenants: { default: { ceiling: CONTAINER } },
    templates: { base: { policy: { isolation: process.env.E2B_TEST_TIER ?? "container" } }, plain: {} },
  });
  sandbox = await Sandbox.create({ envs: { FROM_SANDBOX: "a", BOTH: "sandbox" }, timeoutMs: 900_000 });
  other = await Sandbox.create("plain", { timeoutMs: 900_000 });
});

describe("commands", () => {
  test("run as user in /home/user, with the sandbox's variables and their own", async () => {
    expect(await run('echo "$(whoami) $PWD" ~ $FROM_SANDBOX $BOTH', { envs: { BOTH: "é" } })).toBe(
      "user /home/user /home/user a é\n",
    );
    expect(await run("pwd", { cwd: "/tmp", user: "user" })).toBe("/tmp\n");
    expect(await run("cat")).toBe("");
    await expect(run("true", { cwd: "/none" })).rejects.toThrow(InvalidArgumentError);
    await expect(run("true", { envs: { "A=B": "c" } })).rejects.toThrow(InvalidArgumentError);
  });

  test("a failure has its code and both outputs", async () => {
    const error = await run("echo out; echo err >&2; exit 3").catch((thrown) => thrown);
    expect(error).toBeInstanceOf(CommandExitError);
    expect(error).toMatchObject({ exitCode: 3, stdout: "out\n", stderr: "err\n", error: "exit status 3" });
  });

  test("root is refused without an image, and nothing runs in its place", async () => {
    await expect(run("touch as-root", { user: "root" })).rejects.toThrow(/cannot act as the user "root"/);
    await expect(sandbox.files.write("as-root", "", { user: "root" })).rejects.toThrow(InvalidArgumentError);
    expect(await sandbox.files.exists("as-root")).toBe(false);
  });

  test("a background command streams, outlives its stream, and takes input", async () => {
    let heard = "";
    const command = "echo $$; cat";
    const first = await sandbox.commands.run(command, {
      background: true,
      stdin: true,
      onStdout: (text) => (heard += text),
    });
    await soon(() => heard).toBe(`${first.pid}\n`);
    await first.disconnect();
    expect(await sandbox.commands.list()).toMatchObject([
      { pid: first.pid, cmd: "/bin/bash", args: ["-l", "-c", command] },
    ]);
    const second = await sandbox.commands.connect(first.pid);
    const large = "ü".repeat(1_000_000);
    await second.sendStdin(large);
    await second.closeStdin();
    expect((await second.wait()).stdout === large).toBe(true);
    expect(await sandbox.commands.list()).toEqual([]);
    await expect(sandbox.commands.connect(first.pid)).rejects.toThrow(NotFoundError);
  });

  test("kill ends a command with its children, and its pid takes any signal", async () => {
    const parent = await sandbox.commands.run("sleep 600 & echo $!; wait", { background: true });
    await soon(() => parent.stdout).toMatch(/\d+\n/);
    await expect(parent.sendStdin("x")).rejects.toThrow(/stdin: true/);
    expect(await parent.kill()).toBe(true);
    await expect(parent.wait()).rejects.toMatchObject({ exitCode: -1, error: "signal: killed" });
    await soon(() => isAlive(parent.stdout.trim())).toBe(false);
    expect(await parent.kill()).toBe(false);

    const trap = await sandbox.commands.run("trap 'exit 0' USR1; echo ready; while :; do sleep 0.1; done", {
      background: true,
    });
    await soon(() => trap.stdout).toBe("ready\n");
    await run(`kill -USR1 ${trap.pid}`);
    expect((await trap.wait()).exitCode).toBe(0);
  });

  test("a timeout ends the command, and not only its stream", async () => {
    const command = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 1500 });
    await expect(command.wait()).rejects.toThrow(TimeoutError);
    await soon(() => isAlive(command.pid)).toBe(false);
  });

  test("a client that reads nothing holds the command up, until it goes", async () => {
    const script = "for n in $(seq 64); do head -c 1048576 /dev/zero; echo $n >/tmp/sent; done";
    const response = await send(`${server.url}/process.Process/Start`, {
      method: "POST",
      headers: { ...headersOf(sandbox), "content-type": "application/connect+json" },
      body: enveloped({ process: { cmd: "/bin/bash", args: ["-c", script] } }),
    });
    const sent = async () => Number(await sandbox.files.read("/tmp/sent").catch(() => 0));
    const isStill = async (before) => sleep(400).then(async () => before > 0 && (await sent()) === before);
    await soon(async () => isStill(await sent())).toBe(true);
    expect(await sent()).toBeLessThan(32);
    response.destroy();
    await soon(sent).toBe(64);
  });

  test("a terminal has a size, takes keys, and dies with its job", async () => {
    let screen = "";
    const onData = (data) => (screen += Buffer.from(data));
    const { pid } = await sandbox.pty.create({ cols: 80, rows: 24, onData });
    const type = (keys) => sandbox.pty.sendInput(pid, Buffer.from(keys));
    await type("stty size\n");
    await soon(() => screen).toContain("24 80");
    await sandbox.pty.resize(pid, { cols: 100, rows: 40 });
    await type("stty size; sh -c 'echo job $$ of $PPID.; exec sleep 600'\n");
    await soon(() => screen).toMatch(/40 100.*job \d+ of \d+\./s);
    expect(await sandbox.pty.kill(pid)).toBe(true);
    for (const each of /job (\d+) of (\d+)/.exec(screen).slice(1)) await soon(() => isAlive(each)).toBe(false);
    await soon(() => sandbox.commands.list()).toEqual([]);
  });

  test("the package's git calls work", async () => {
    await sandbox.git.init("/home/user/repo");
    await sandbox.files.write("repo/a.txt", "a");
    expect((await sandbox.git.status("/home/user/repo")).fileStatus).toMatchObject([{ name: "a.txt" }]);
  });
});

describe("files", () => {
  test("are written and read in every form", async () => {
    const { files } = sandbox;
    expect(await files.write("a/b.txt", "héllo")).toEqual({ name: "b.txt", path: "/home/user/a/b.txt", type: "file" });
    expect(await files.read("~/a/b.txt")).toBe("héllo");
    await files.write("/home/user/a/b.txt", "");
    expect(await files.read("a/b.txt")).toBe("");
    expect(await files.read("a/b.txt", { format: "bytes" })).toEqual(new Uint8Array());
    await files.write("zipped", "z".repeat(100_000), { gzip: true });
    expect(await files.read("zipped", { gzip: true })).toHaveLength(100_000);
    expect(await files.read("/proc/self/cmdline")).toContain("helper");
  });

  test("many go up at once, whatever their names", async () => {
    const names = [
      "plain",
      "sp ace",
      'quo"te',
      "ünï/日本語",
      "semi;colon",
      "back\\slash",
      "new\nline",
      "100%",
      "50%25",
    ];
    const entries = names.map((name, n) => ({ path: `many/${name}`, data: name.repeat(n % 3 ? 50_000 : n) }));
    const written = await sandbox.files.write(entries);
    expect(written.map(({ path }) => path)).toEqual(entries.map(({ path }) => `/home/user/${path}`));
    for (const { path, data } of entries) expect(sha(await sandbox.files.read(path))).toBe(sha(data));
  });

  test("a large one is streamed both ways", async () => {
    const bytes = randomBytes(24 * 1024 ** 2);
    await sandbox.files.write("/tmp/large", new Blob([bytes]).stream());
    const hash = createHash("sha256");
    for await (const piece of await sandbox.files.read("/tmp/large", { format: "stream" })) hash.update(piece);
    expect(hash.digest("hex")).toBe(sha(bytes));
    const helpers = () =>
      run("grep -la 'inside.read' /proc/[0-9]*/cmdline | grep -v /$$/ | xargs -r cat 2>/dev/null || true");
    const unread = await send(`${server.url}/files?path=/tmp/large`, { headers: headersOf(sandbox) });
    expect(await helpers()).toContain("/tmp/large");
    unread.destroy();
    await soon(helpers).not.toContain("/tmp/large");
  });

  test("are listed, described, moved and removed", async () => {
    const { files } = sandbox;
    expect([await files.makeDir("tree/deep/er"), await files.makeDir("tree")]).toEqual([true, false]);
    await run("printf 123 >tree/f; chmod 640 tree/f; ln -s /tmp tree/link");
    const paths = async (depth) => (await files.list("tree", { depth })).map(({ path }) => path.slice(16));
    expect(await paths(1)).toEqual(["deep", "f", "link"]);
    expect(await paths(5)).toEqual(["deep", "deep/er", "f", "link"]);
    const described = { type: "file", size: 3, mode: 0o640, permissions: "-rw-r-----", owner: "user", group: "user" };
    expect(await files.getInfo("tree/f")).toMatchObject({ ...described, modifiedTime: expect.any(Date) });
    expect(await files.getInfo("tree/link")).toMatchObject({ type: "symlink", symlinkTarget: "/tmp" });
    expect(await files.rename("tree/f", "tree/new/g")).toMatchObject({ path: "/home/user/tree/new/g" });
    expect([await files.exists("tree/f"), await files.exists("tree/new/g/below")]).toEqual([false, false]);
    await files.remove("tree");
    await files.remove("tree");
    expect([await files.exists("tree"), await files.exists("/tmp/.cofferdam/..")]).toEqual([false, true]);
  });

  test("failures have the package's classes", async () => {
    const { files } = sandbox;
    for (const call of [files.read("none"), files.list("none"), files.getInfo("none"), files.rename("none", "x")].map(
      (each) => each.catch((error) => error),
    )) {
      expect(await call).toBeInstanceOf(FileNotFoundError);
    }
    await run("touch plain");
    const refused = [() => files.read("/tmp"), () => files.read("/dev/zero"), () => files.write("/tmp", "x")];
    for (const call of [...refused, () => files.makeDir("plain"), () => files.list("plain"), () => files.remove("")]) {
      await expect(call()).rejects.toThrow(InvalidArgumentError);
    }
    await expect(files.write("/usr/x/y", "x".repeat(5_000_000))).rejects.toThrow(/403: cannot write/);
  });

  test("metadata is kept, or refused before the file is touched", async () => {
    await other.files.write("noted", "new", { metadata: { Colour: "red" } });
    expect((await other.files.getInfo("noted")).metadata).toEqual({ colour: "red" });
    await sandbox.files.write("noted", "old");
    const outcome = await sandbox.files.write("noted", "new", { metadata: { a: "b" } }).catch((error) => error);
    if (outcome instanceof Error)
      expect([outcome.message, await sandbox.files.read("noted")]).toEqual([
        expect.stringContaining("keeps no metadata"),
        "old",
      ]);
    else expect(outcome.metadata).toEqual({ a: "b" });
  });

  test.each(["/home/user/watched", "/tmp/watched"])(
    "a watch on %s follows directories as they come and move",
    async (top) => {
      await sandbox.files.makeDir(`${top}/old`);
      const [shallow, deep] = [[], []];
      const note = (events) => (event) =>
        void events.push(`${event.type} ${event.name} ${event.entry?.type ?? ""}`.trim());
      const watches = [
        await sandbox.files.watchDir(top, note(shallow)),
        await sandbox.files.watchDir(top, note(deep), { recursive: true, includeEntry: true }),
      ];
      await run("echo >old/f; mkdir -p new/er; echo >new/er/g", { cwd: top });
      await soon(() => deep).toEqual(
        expect.arrayContaining(["write old/f file", "create new dir", "create new/er/g file"]),
      );
      await run("mv new moved", { cwd: top });
      await soon(() => deep).toEqual(expect.arrayContaining(["rename new", "create moved/er/g file"]));
      await run("chmod 600 old/f; rm moved/er/g; touch last", { cwd: top });
      await soon(() => deep).toEqual(expect.arrayContaining(["chmod old/f file", "remove moved/er/g"]));
      await soon(() => shallow).toContain("create last");
      expect(shallow.join()).not.toContain("/");
      for (const watch of watches) await watch.stop();
      await expect(sandbox.files.watchDir("none", () => {})).rejects.toThrow(FileNotFoundError);
      await expect(sandbox.files.watchDir(`${top}/last`, () => {})).rejects.toThrow(InvalidArgumentError);
    },
  );

  test("a signed URL serves its one path and operation, until it expires", async () => {
    const form = new FormData();
    form.append("file", new Blob(["<script>1</script>"]), "ignored");
    const upload = await sandbox.uploadUrl("page.html", { useSignatureExpiration: 600 });
    expect((await fetch(upload, { method: "POST", body: form })).status).toBe(200);
    const url = await sandbox.downloadUrl("page.html", { useSignatureExpiration: 600 });
    const { text, headers } = await raw(url);
    expect(text).toBe("<script>1</script>");
    expect(headers).toMatchObject({ "content-type": "application/octet-stream", "x-content-type-options": "nosniff" });
    expect((await raw(await sandbox.downloadUrl("page.html"))).status).toBe(200);
    expect((await raw(await other.downloadUrl("page.html"))).status).toBe(404);
    const expired = await sandbox.downloadUrl("page.html", { useSignatureExpiration: -5 });
    const changed = [url.replace("page", "other"), url.replace(/&signature_expiration=\d+/, ""), `${url}0`];
    for (const wrong of [upload, expired, ...changed]) expect((await raw(wrong)).status).toBe(401);
    expect((await raw(url, { method: "POST", body: "x" })).status).toBe(401);
  });
});

describe("guards", () => {
  test("every call needs this sandbox's access token", async () => {
    const { sandboxId, envdAccessToken, trafficAccessToken } = sandbox;
    const client = (token) => new Sandbox({ sandboxId, envdVersion: "0.6.4", envdAccessToken: token });
    expect(await client(envdAccessToken).isRunning()).toBe(true);
    for (const token of [undefined, other.envdAccessToken, trafficAccessToken, server.e2b.apiKey]) {
      const stranger = client(token);
      const { commands, files, pty } = stranger;
      const calls = [
        ...[stranger.isRunning(), commands.run("true"), commands.list(), commands.connect(1), commands.kill(1)],
        ...[commands.sendStdin(1, "x"), commands.closeStdin(1), pty.resize(1, { cols: 1, rows: 1 })],
        ...[files.read("x"), files.write("x", "x"), files.list("."), files.exists("."), files.makeDir("x")],
        ...[files.rename("x", "y"), files.remove("x"), files.watchDir(".", () => {})],
      ];
      for (const { reason } of await Promise.allSettled(calls)) expect(reason).toBeInstanceOf(AuthenticationError);
    }
  });

  test("malformed calls are refused, and lose nothing", async () => {
    const post = (path, type, body, more = {}) =>
      raw(server.url + path, {
        method: "POST",
        headers: { ...headersOf(sandbox), "content-type": type, ...more },
        body,
      });
    for (const body of ["", "\0\0\0\0\x09{}", enveloped({}), enveloped({ process: { cmd: "a\0" } })]) {
      expect((await post("/process.Process/Start", "application/connect+json", body)).text).toContain(
        "invalid_argument",
      );
    }
    expect((await post("/filesystem.Filesystem/Stat", "application/json", "{")).status).toBe(400);
    expect((await post("/filesystem.Filesystem/Stat", "application/proto", "")).status).toBe(415);
    expect((await post("/filesystem.Filesystem/CreateWatcher", "application/json", "{}")).status).toBe(501);
    await run("echo kept | tee cut z");
    const part = '--b\r\nContent-Disposition: form-data; name="file"; filename="cut"\r\n\r\nhalf';
    for (const body of [part, "no parts", ""]) {
      expect((await post("/files", "multipart/form-data; boundary=b", body)).status).toBe(400);
    }
    expect((await post("/files", "multipart/form-data", part)).status).toBe(400);
    expect(
      (await post("/files?path=z", "application/octet-stream", "plain", { "content-encoding": "gzip" })).status,
    ).toBe(400);
    expect(await run("cat cut z")).toBe("kept\nkept\n");
  });
});
