import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

const SOAK = fileURLToPath(new URL("../soak/run.mjs", import.meta.url));

test("the soak's short form finds nothing", { timeout: 600_000 }, async ({ skip, signal }) => {
  skip(process.getuid() !== 0, "it needs root, for its namespaces and mounts");
  const { error, stdout } = await new Promise((resolve) => {
    execFile(process.execPath, [SOAK, "--built", "--short"], { signal }, (error, stdout) => resolve({ error, stdout }));
  });
  expect(stdout).toMatch(/^0 findings in/m);
  expect(error).toBeNull();
});
