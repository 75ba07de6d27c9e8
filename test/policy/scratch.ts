import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, vi } from "vitest";

/** Runs each test of the file in an empty directory, with a state directory of its own beside it. */
export function inScratchDirectory() {
  const start = process.cwd();
  let root = "";
  beforeEach(() => {
    root = realpathSync(mkdtempSync(join(tmpdir(), "cofferdam-policy-")));
    mkdirSync(join(root, "project"));
    process.chdir(join(root, "project"));
    vi.stubEnv("COFFERDAM_HOME", join(root, "state"));
  });
  afterEach(() => {
    process.chdir(start);
    vi.unstubAllEnvs();
    rmSync(root, { recursive: true });
  });
}

export function write(path: string, content: string | Uint8Array) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}
