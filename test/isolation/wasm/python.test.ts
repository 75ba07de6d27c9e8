/** What a program gets from `python`. A start takes a while, so each case asks several things. */
import { afterAll, beforeAll, expect, test } from "vitest";
import { directory, sandbox } from "../../conformance/harness.ts";
import { startUpstream } from "../../support/upstream.ts";

const FILES = {
  "app/main.py":
    "\ufeffimport sys, helper\r\nprint(__name__, sys.argv, helper.name, input(), open('/file').read())\r\nhelper.fail()\r\n",
  "app/helper.py": "name = 'é'\ndef fail(): raise KeyError('k')\n",
};
const api = await startUpstream({
  protocol: "http",
  handler: (request, response) => request.url === "/never" || request.pipe(response),
});
afterAll(api.close);

let box;
beforeAll(async () => {
  const mounts = [`${directory({ f: "mounted" })}/f:/file`];
  box = await sandbox("wasm", { workspace: { path: directory(FILES) }, egress: api.egress, mounts }, { shared: true });
});
const python = (code, options?) => box.exec(["python", "-c", code], options);

test("each program starts afresh, and what it left unflushed is written", async () => {
  const code = `import builtins, os, random, sys
print(hasattr(builtins, "kept"), os.environ.get("ONCE"), end="")
print(random.random(), file=sys.stderr)
builtins.kept = open("left-open", "w")
kept.write("all")`;
  const results = [await python(code, { env: { ONCE: "1" } }), await python(code), await python(code)];
  expect(results.map(({ stdout }) => stdout)).toEqual(["False 1", "False None", "False None"]);
  expect(new Set(results.map(({ stderr }) => stderr)).size).toBe(3);
  expect(await box.files.read("left-open")).toBe("all");
});

test("a file has its arguments, input, neighbours and mounts, and a traceback of its own lines", async () => {
  const { exitCode, stdout, stderr } = await box.exec(["python3", "-u", "app/main.py", "-x"], { input: "line\n" });
  expect([exitCode, stdout]).toEqual([1, "__main__ ['app/main.py', '-x'] é line mounted\n"]);
  expect(stderr).toMatch(/^Traceback.*\n.*main\.py", line 3/);
  expect(stderr).toMatch(/helper\.py", line 2.*KeyError: 'k'\n$/s);
});

test("-m runs a module, PYTHONPATH is obeyed, and a missing file is 127", async () => {
  expect((await box.exec(["python", "-m", "json.tool", "--compact"], { input: "[1, 2]" })).stdout).toBe("[1,2]\n");
  const env = { PYTHONPATH: `${box.workspace}/app` };
  expect((await python("import helper; print(helper.name)", { env })).stdout).toBe("é\n");
  expect(await box.exec(["python", "absent.py"])).toMatchObject({ exitCode: 127 });
});

test("asyncio.run works at the top level and in a function, and urllib streams and times out", async () => {
  const { stdout, stderr } = await python(`import asyncio, urllib.request as u
from pyodide.http import pyfetch
async def both(): return await asyncio.gather(asyncio.sleep(0.01, 1), asyncio.sleep(0, 2))
async def get(): return (await pyfetch("${api.url}")).status
def main(): return asyncio.run(both())
print(main(), asyncio.run(get()), u.urlopen("${api.url}", b"x" * 300000).read() == b"x" * 300000)
try: u.urlopen("${api.url}/never", timeout=0.5)
except OSError as error: print("timed out" in str(error))`);
  expect([stdout, stderr]).toEqual(["[1, 2] 200 True\nTrue\n", ""]);
});
