// srt's time for one command, from its library, with its proxies up already. Several targets are ratios to it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { serve, startWorker } from "./worker.mjs";

const SELF = fileURLToPath(import.meta.url);

/** `time()` runs `true` once and gives the milliseconds, so that callers can take turns with it. */
export const startSrtLibrary = () => startWorker(SELF);

if (process.argv[1] === SELF) {
  const { SandboxManager } = await import("@anthropic-ai/sandbox-runtime");
  await SandboxManager.initialize({
    network: { allowedDomains: ["bench.example.test"], deniedDomains: [] },
    filesystem: { denyRead: [], allowWrite: [process.cwd()], denyWrite: [] },
  });
  const command = async () => {
    const began = performance.now();
    const line = await SandboxManager.wrapWithSandbox("true");
    const [code] = await once(spawn(line, { shell: true, stdio: ["ignore", "ignore", "inherit"] }), "exit");
    if (code !== 0) process.exit(1);
    return performance.now() - began;
  };
  await serve({ command }, () => SandboxManager.reset());
}
