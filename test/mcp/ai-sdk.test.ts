import { resolve } from "node:path";
import { expect, it } from "vitest";
import { start } from "../conformance/harness.ts";

it("runs the AI SDK example", async () => {
  const { exitCode, stdout, stderr } = await start([process.execPath, resolve("examples/ai-sdk/run.mjs"), "trusted"])
    .done;
  expect(exitCode, stderr).toBe(0);
  expect(stdout).toMatch(/refused: \[.*refused\.example\.test:80: no rule allows it/s);
  expect(stdout).toMatch(/Fixed the typo\..*-helo\n\+hello\nOn the host: helo\nAfter apply: hello\n$/s);
});
