// srt's time for one command, from its library, with its proxies up already. Several targets are ratios to it.
import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { SetupError } from "../scripts/lib/process.mjs";

const SELF = fileURLToPath(import.meta.url);

/**
 * `time()` runs `true` once and gives the milliseconds, so that callers can take turns with it. srt gets a process
 * of its own, since it keeps its state in its module and guards its working directory.
 */
export async function startSrtLibrary() {
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-srt-"));
  const child = fork(SELF, { cwd: directory, env: { PATH: process.env.PATH, HOME: directory } });
  const ended = once(child, "exit");
  const answer = async () => {
    const [figure] = await Promise.race([once(child, "message"), ended.then(() => [])]);
    if (figure === undefined) throw new SetupError("srt's library could not run a command");
    return figure;
  };
  await answer();
  return {
    time() {
      child.send("run");
      return answer();
    },
    async close() {
      if (child.connected) child.disconnect();
      await ended;
      rmSync(directory, { recursive: true, force: true });
    },
  };
}

async function serve() {
  const { SandboxManager } = await import("@anthropic-ai/sandbox-runtime");
  await SandboxManager.initialize({
    network: { allowedDomains: ["bench.example.test"], deniedDomains: [] },
    filesystem: { denyRead: [], allowWrite: [process.cwd()], denyWrite: [] },
  });
  const run = async () => {
    const began = performance.now();
    const command = await SandboxManager.wrapWithSandbox("true");
    const [code] = await once(spawn(command, { shell: true, stdio: ["ignore", "ignore", "inherit"] }), "exit");
    if (code !== 0) process.exit(1);
    process.send(performance.now() - began);
  };
  process.on("message", run).on("disconnect", () => SandboxManager.reset().then(() => process.exit()));
  await run();
}

if (process.argv[1] === SELF) await serve();
