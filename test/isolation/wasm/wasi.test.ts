import { beforeAll, expect, test } from "vitest";
import { directory, sandbox } from "../../conformance/harness.ts";
import { withProbes } from "../../conformance/wasm/support.ts";

const HEADER = Buffer.from("\0asm\x01\0\0\0");
/** Sections: one function type, and an import of that type. */
const IMPORTS = Buffer.from("\x01\x04\x01\x60\0\0\x02\x09\x01\x03env\x01f\0\0");

let box;
beforeAll(async () => {
  const path = withProbes({
    "deep/file": "deep",
    "cut.wasm": Buffer.concat([HEADER, IMPORTS.subarray(0, 9)]),
    "empty.wasm": HEADER,
    "foreign.wasm": Buffer.concat([HEADER, IMPORTS]),
  });
  const mounts = [`${directory({ f: "mounted" })}:/data`];
  box = await sandbox("wasm", { workspace: { path }, mounts }, { shared: true, command: ["probe.wasm"] });
});

test("a module has its directory, the workspace and the mounts", async () => {
  const read = async (path) => (await box.exec(["../probe.wasm", "read", path], { cwd: "deep" })).stdout;
  expect([await read("file"), await read(`${box.workspace}/deep/file`), await read("/data/f")]).toEqual([
    "deep",
    "deep",
    "mounted",
  ]);
});

test("its arguments are its own, even one that Node knows", async () => {
  expect(await box.exec(["probe.wasm", "exit", "3", "--env-file=absent"])).toMatchObject({ exitCode: 3, stderr: "" });
});

test.each([
  [["probe.wasm", "trap"], 134, "trapped: unreachable"],
  [["absent.wasm"], 127, "no such file"],
  [["./probe.py"], 126, "not a WebAssembly module"],
  [["cut.wasm"], 126, "not a valid module"],
  [["empty.wasm"], 126, "exports no _start"],
  [["foreign.wasm"], 126, "imports env.f"],
])("%j fails with %i and the cause", async (command, exitCode, cause) => {
  expect(await box.exec(command)).toMatchObject({ exitCode, stderr: expect.stringContaining(cause) });
});
