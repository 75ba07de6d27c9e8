/** What a program gets from `js`. Where Node has the same feature, Node's answer is the expected one. */
import { once } from "node:events";
import { text } from "node:stream/consumers";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { directory, sandbox, start } from "../../conformance/harness.ts";
import { startUpstream } from "../../support/upstream.ts";

const FILES = {
  "main.js":
    '\ufeff#!/usr/bin/env js\r\nimport { sum } from "./lib/sum.js";\r\nconsole.log(sum, import.meta.filename);\r\n',
  "lib/sum.js": 'import data from "../data.json" with { type: "json" };\nexport const sum = data.a + 1;\n',
  "data.json": '\ufeff{ "a": 41 }',
};
const api = await startUpstream({
  handler(request, response) {
    if (request.url === "/never") return;
    request.pipe(response.setHeader("x-type", request.headers["content-type"] ?? ""));
  },
});
afterAll(api.close);

let box;
beforeAll(async () => {
  const policy = {
    workspace: { path: directory(FILES) },
    egress: api.egress,
    mounts: [`${directory({ f: "mounted" })}:/data`],
  };
  box = await sandbox("wasm", policy, { shared: true, command: ["js"] });
});
const js = (code, options?) => box.exec(["js", "-e", code], options);

test.each([
  'console.log("%s=%d", "a", 1, { list: [1, , 3], map: new Map([[1n, /x/]]) }, "\\0é😀", null)',
  'setTimeout(console.log, 200, "late"); setTimeout(() => console.log("soon")); Promise.resolve("first").then(console.log); clearTimeout(setTimeout(console.log, 1e6))',
  "let n = 0; const timer = setInterval(() => { console.log(n); if (++n === 3) clearInterval(timer); }, 1)",
  "process.exitCode = 9",
  'try { process.exit(3); } finally { console.log("after"); }',
  'setInterval(() => {}, 1); (async () => { await 0; process.exit(260); })().catch(() => console.log("caught"))',
  '(async () => { await 0; throw new Error("unhandled"); })(); setTimeout(console.log, 500, "after")',
  "const late = Promise.reject(1); Promise.resolve().then(() => late.catch(console.log))",
  "function deep() { deep(); } try { deep(); } catch (error) { console.log(error.name); }",
  "sloppy = 1; console.log(sloppy)",
  'process.stdin.setEncoding("utf8"); let all = ""; process.stdin.on("data", (part) => { all += part; }).on("end", () => console.log(all))',
  `const fs = require("node:fs"), path = require("path"), file = path.join("made", "deep", "file");
   fs.mkdirSync(path.dirname(file), { recursive: true }); fs.writeFileSync(file, "a"); fs.appendFileSync(file, Uint8Array.of(98));
   fs.renameSync(file, "made/moved"); console.log(fs.readdirSync("made"), fs.statSync("made/moved").size, fs.readFileSync("made/moved").toString("hex"));
   fs.rmSync("made", { recursive: true }); fs.promises.readFile(file).catch((error) => console.log(error.code, fs.existsSync("made")))`,
  'console.log(new URL("../b?c=d e", "https://example.test/a/").href, btoa("x"), new TextEncoder().encode("é").length)',
])("as Node: %s", async (code) => {
  const { exitCode, stdout } = await start([process.execPath, "-e", code], { cwd: directory(), input: "given" }).done;
  expect(await js(code, { input: "given" })).toMatchObject({ exitCode, stdout });
});

test("modules and JSON come from the workspace, with a BOM, CRLF or a #! line", async () => {
  const expected = { exitCode: 0, stdout: `42 ${box.workspace}/main.js\n`, stderr: "" };
  expect(await box.exec(["js", "main.js"])).toEqual(expected);
  expect(await box.exec(["js", "../main.js"], { cwd: "lib" })).toEqual(expected);
  const input = 'import { readFile } from "node:fs/promises"; console.log(await readFile("/data/f", "utf8"))';
  expect((await box.exec(["js"], { input })).stdout).toBe("mounted\n");
});

test.each([
  [["absent.js"], 127, /absent\.js: no such file/],
  [["lib"], 126, /cannot be read/],
  [["--inspect"], 2, /no option --inspect/],
  [["-e", "\nlet x = ;"], 1, /SyntaxError.*\[eval\]:2/s],
  [["-e", 'import "left-pad"'], 1, /cannot find the module "left-pad"/],
  [["-e", 'import "./absent.js"'], 1, /cannot find the module "\.\/absent\.js"/],
  [["-e", 'await 0; throw new TypeError("late")'], 1, /^Uncaught TypeError: late/],
  [["-e", "await new Promise(() => {})"], 13, /never settled/],
  [["-e", 'require("fs").writeFileSync("/data/f", "")'], 1, /EROFS/],
])("js %j fails with %i and the cause", async (args, code, cause) => {
  const { exitCode, stderr } = await box.exec(["js", ...args]);
  expect([exitCode, stderr]).toEqual([code, expect.stringMatching(cause)]);
});

test("each evaluation starts afresh, whatever the last one did", async () => {
  const look =
    "console.log(typeof kept, [].map.name, process.env.ONCE, process.cwd()); console.error(Math.random(), crypto.randomUUID())";
  const seen = new Set();
  for (const megabytes of [0, 4, 64]) {
    const spoil = `globalThis.kept = new Uint8Array(${megabytes} << 20); Array.prototype.map = 0; process.chdir("/tmp");
      setInterval(console.log, 1, "old"); fetch("${api.url}/never"); process.exit(5)`;
    expect((await js(spoil, { env: { ONCE: "1" }, input: "unread" })).exitCode).toBe(5);
    const { stdout, stderr } = await js(look);
    expect(stdout).toBe(`undefined map undefined ${box.workspace}\n`);
    for (const value of stderr.split(" ")) seen.add(value);
  }
  expect(seen.size).toBe(6);
});

test("arguments, variables and bytes arrive as they were given", async () => {
  const word = fc.string({ unit: "binary" }).filter((value) => !value.includes("\0"));
  const echo =
    "console.log(JSON.stringify([process.argv.slice(1), process.env.V, [...require('fs').readFileSync(0)]]))";
  const property = fc.asyncProperty(fc.array(word), word, fc.uint8Array(), async (args, V, input) => {
    const { stdout } = await box.exec(["js", "-e", echo, ...args], { env: { V }, input });
    expect(JSON.parse(stdout)).toEqual([args, V, [...input]]);
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
});

test("streams larger than their windows pass, and a stalled or looping program holds up no other", async () => {
  const input = "0123456789".repeat(300_000);
  const stalled = box.spawn(["js", "-e", "for await (const chunk of process.stdin) process.stdout.write(chunk)"]);
  stalled.stdin.end(input);
  const looping = js("for (;;);", { timeout: "1s" });
  const others = await Promise.all([1, 2, 3].map((number) => js(`console.log(${number})`)));
  expect(others.map(({ stdout }) => stdout)).toEqual(["1\n", "2\n", "3\n"]);
  expect((await text(stalled.stdout)) === input).toBe(true);
  expect([await stalled.exited, (await looping).exitCode]).toEqual([0, 124]);
});

test.each([
  ["SIGINT", 130],
  ["SIGUSR1", 138],
  ["SIGPIPE", 141],
])("%s ends a program with %i", async (signal, code) => {
  const child = box.spawn(["js", "-e", "console.log(); for (;;);"]);
  await once(child.stdout, "data");
  child.kill(signal);
  expect(await child.exited).toBe(code);
});

test("on a terminal, a program reads a line, and Ctrl-C ends it", async () => {
  const code = 'for await (const line of process.stdin) console.log("got", line.length)';
  const child = box.spawn(["js", "-e", code], { terminal: { columns: 80, rows: 24 } });
  let screen = "";
  child.stdout.on("data", (chunk) => {
    screen += chunk;
  });
  child.stdin.write("abc\r");
  await expect.poll(() => screen, { timeout: 30_000 }).toContain("got 4\r\n");
  child.stdin.write("\x03");
  expect(await child.exited).toBe(130);
});

test("fetch sends and streams bodies, and can be aborted", async () => {
  const { stdout } = await js(`const post = (body) => fetch("${api.url}", { method: "POST", body });
    const form = await post(new URLSearchParams({ a: "b c" }));
    console.log(form.ok, form.headers.get("x-type"), await form.text(), await (await post("[1]")).json());
    let size = 0;
    for await (const chunk of (await post(new Uint8Array(300000))).body) size += chunk.length;
    const controller = new AbortController();
    setTimeout(() => controller.abort(), 20);
    console.log(size, await fetch("${api.url}/never", controller).catch((error) => error.name));`);
  expect(stdout).toBe("true application/x-www-form-urlencoded;charset=UTF-8 a=b+c [ 1 ]\n300000 AbortError\n");
});

test("it runs under small limits", async () => {
  const small = await sandbox("wasm", { egress: api.egress, limits: { memory: "64MiB", pids: 8, disk: "1MiB" } });
  expect((await small.exec(["js", "-e", `console.log((await fetch("${api.url}")).status)`])).stdout).toBe("200\n");
});
