import { join } from "node:path";
import { expect, test } from "vitest";
import { CLI, directory, start } from "../../conformance/harness.ts";

/** The prefix of a newer Node whose engine is a shared library, as conda-forge's is. */
const { COFFERDAM_TEST_NODE: PREFIX, COFFERDAM_TEST_ALL } = process.env;

test("another Node, which is not one file, runs the command and hosts js", async ({ skip }) => {
  skip(!PREFIX && !COFFERDAM_TEST_ALL, "needs COFFERDAM_TEST_NODE");
  const command = [join(PREFIX, "bin/node"), CLI, "run", "--isolation", "wasm", "--", "js", "-e", "console.log(6 * 7)"];
  expect(await start(command, { cwd: directory() }).done).toMatchObject({ exitCode: 0, stdout: "42\n" });
});
