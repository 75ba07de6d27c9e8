// A library is measured in a process of its own, in a clean environment, so that neither our heap nor our settings weigh on it.
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SetupError } from "../scripts/lib/process.mjs";

/** Starts a module that calls `serve`, in an empty directory. `time(job)` has it do that job once, and gives the milliseconds. */
export async function startWorker(module) {
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const [cwd, home, state] = ["workspace", "home", "state"].map((name) => join(directory, name));
  for (const path of [cwd, home]) mkdirSync(path);
  const { PATH, XDG_RUNTIME_DIR } = process.env;
  const child = fork(module, { cwd, env: { PATH, XDG_RUNTIME_DIR, HOME: home, COFFERDAM_HOME: state } });
  const ended = once(child, "exit");
  const answer = async () => {
    const [figure] = await Promise.race([once(child, "message"), ended.then(() => [])]);
    if (figure === undefined) throw new SetupError(`${module} could not run a command`);
    return figure;
  };
  await answer();
  return {
    time(job = "command") {
      child.send(job);
      return answer();
    },
    async close() {
      if (child.connected) child.disconnect();
      await ended;
      rmSync(directory, { recursive: true, force: true });
    },
  };
}

/** Each job gives its milliseconds. All are done once beforehand. */
export async function serve(jobs, close) {
  for (const job of Object.values(jobs)) await job();
  process.on("message", async (name) => process.send(await jobs[name]()));
  process.on("disconnect", () => close().then(() => process.exit()));
  process.send(0);
}
