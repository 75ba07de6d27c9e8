/** Which terminals a live workload can draw on. What a person reads there, and what is typed there, may be forged. */
import { existsSync, fstatSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isatty } from "node:tty";
import { errnoOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { ownName, pidOf, processStatus } from "../runs/owner.ts";
import { liveRuns, type Run, runDirectory } from "../runs/runs.ts";

const ATTACHED = "attached.";
/** The device number of /dev/tty, which stands for the controlling terminal of whoever opened it. */
const OWN_TERMINAL = 5 << 8;

/** Notes that this process shows a program of another process's run. */
export function noteAttached({ directory }: Pick<Run, "directory">): void {
  const path = join(directory, ATTACHED + ownName());
  writeFileSync(path, "", { mode: 0o600 });
  process.once("exit", () => rmSync(path, { force: true }));
}

const shownFromServers = () => join(stateDirectory(), "remote", "shown");

/** As `noteAttached`, for a server's run. */
export function noteShown(run: string): void {
  const directory = join(shownFromServers(), `${run}.${process.pid}`);
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  noteAttached({ directory });
  process.once("exit", () => rmSync(directory, { recursive: true, force: true }));
}

const controlling = (pid: number | string) => Number(processStatus(pid)[4]);

/** Output that goes into a pipe, as with `| tee`, is taken to end on the process's terminal. */
function devicesOf(pid: number): number[] {
  try {
    return [1, 2].flatMap((descriptor) => {
      const status = statSync(`/proc/${pid}/fd/${descriptor}`);
      if (status.isFile()) return [];
      return status.isCharacterDevice() && status.rdev !== OWN_TERMINAL ? status.rdev : controlling(pid);
    });
  } catch (error) {
    if (errnoOf(error) === "ENOENT" || errnoOf(error) === "ESRCH") return [];
    if (errnoOf(error) === "EACCES") return [controlling(pid)];
    throw error;
  }
}

// A run is claimed just before it has a directory.
const namesIn = (directory: string) => (existsSync(directory) ? readdirSync(directory) : []);

function attachedTo(directory: string): number[] {
  const names = namesIn(directory).filter((name) => name.startsWith(ATTACHED));
  return names.flatMap((name) => pidOf(name.slice(ATTACHED.length)) ?? []);
}

/** The live run, if any, that can draw on a terminal that one of these descriptors is. */
export function runDrawingOn(descriptors: number[]): string | undefined {
  const ours = descriptors
    .filter((descriptor) => isatty(descriptor))
    .map((descriptor) => fstatSync(descriptor).rdev)
    .map((device) => (device === OWN_TERMINAL ? controlling("self") : device));
  if (ours.length === 0) return undefined;
  const draws = (pid: number) => devicesOf(pid).some((device) => ours.includes(device));
  const local = liveRuns().find(({ id, pid }) => [pid, ...attachedTo(runDirectory(id))].some(draws));
  const isDrawing = (name: string) => attachedTo(join(shownFromServers(), name)).some(draws);
  return local?.id ?? namesIn(shownFromServers()).find(isDrawing)?.split(".")[0];
}
