/** What ended sandboxes leave counts against their tenant's storage. */
import { execFile } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { promisify } from "node:util";
import { runDirectory, workspaceOf } from "../../sandbox/runs/runs.ts";
import { workspacePath } from "./launcher.ts";
import type { Hosted } from "./types.ts";

export const workOf = (run: string) => workspaceOf(runDirectory(run));

/** In bytes. What cannot be measured, as behind a directory that the workload closed, counts as all it could be. */
export async function leftBy({ run, workspace, limits }: Hosted): Promise<number> {
  const paths = [run && workOf(run), workspace && workspacePath(workspace)].flatMap((path) =>
    path && existsSync(path) && readdirSync(path).length > 0 ? [path] : [],
  );
  if (paths.length === 0) return 0;
  try {
    const { stdout } = await promisify(execFile)("du", ["-sk", "--", ...paths], { env: { PATH: "/usr/bin:/bin" } });
    return [...stdout.matchAll(/^\d+/gm)].reduce((total, [size]) => total + Number(size) * 1024, 0);
  } catch {
    return limits.disk;
  }
}
