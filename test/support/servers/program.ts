import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { afterAll, describe, test, vi } from "vitest";
import { listen } from "../upstream.ts";

export const run = promisify(execFile);

export function onPath(program: string) {
  return process.env.PATH?.split(":")
    .map((directory) => join(directory, program))
    .find(existsSync);
}

/** A suite that needs programs which `npm test` does not install. Under COFFERDAM_TEST_ALL, their absence fails. */
export function describeWith(programs: string[], title: string, body: () => void) {
  const missing = programs.filter((program) => !onPath(program));
  if (missing.length === 0) return describe(title, body);
  const reason = `needs ${missing.join(" and ")} on PATH`;
  test(title, ({ skip }) => {
    if (process.env.COFFERDAM_TEST_ALL) throw new Error(reason);
    skip(reason);
  });
}

export async function freePort() {
  const { port, close } = await listen(createServer());
  await close();
  return port;
}

export function writeFiles(directory: string, files: Record<string, string | Uint8Array>) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), content);
  }
  return directory;
}

const directories: string[] = [];
afterAll(() => {
  for (const directory of directories.splice(0)) rmSync(directory, { recursive: true, force: true });
});

/** A directory with these files, which lasts until the test file is done. */
export function directoryWith(files: Record<string, string | Uint8Array> = {}) {
  directories.push(mkdtempSync(join(tmpdir(), "cofferdam-fixture-")));
  return writeFiles(directories.at(-1) as string, files);
}

/** Starts a server with none of our environment, waits until `ready` passes, and gives the function that ends it. */
export async function startProgram([program, ...args]: string[], options, ready: () => Promise<unknown>) {
  const child = spawn(program, args, { cwd: "/", env: {}, ...options, stdio: ["ignore", "pipe", "pipe"] });
  const exited = once(child, "exit");
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (output += chunk));
  const stop = async () => {
    child.kill(options.killSignal ?? "SIGKILL");
    await exited;
  };
  await vi.waitFor(ready, { timeout: 45_000, interval: 100 }).catch(async (cause) => {
    await stop();
    throw new Error(`${program} did not start:\n${output}`, { cause });
  });
  return stop;
}
