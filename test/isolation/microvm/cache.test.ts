import { mkdirSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { cached } from "../../../src/isolation/microvm/cache.ts";

test("an entry that could not be begun is tried again", async () => {
  const cache = mkdtempSync(join(tmpdir(), "cofferdam-test-"));
  vi.stubEnv("COFFERDAM_VM_CACHE", cache);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    rmSync(cache, { recursive: true });
  });
  const make = async (entry) => mkdirSync(entry);
  symlinkSync("work-loop", join(cache, "work-loop"));
  await expect(cached("entry", make)).rejects.toThrow(/ELOOP/);
  rmSync(join(cache, "work-loop"));
  expect(await cached("entry", make)).toBe(join(cache, "entry"));
});
