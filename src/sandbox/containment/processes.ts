/** A run's processes, found from outside. native/launch/launch.h describes the launcher and the keeper. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { constants } from "node:os";
import { getSystemErrorName } from "node:util";
import { HELPER_PATH } from "../../paths.ts";
import { processStatus } from "../runs/owner.ts";

const MOST_LISTED = { processes: 256, characters: 256 };

export interface HostProcess {
  pid: number;
  parent: number;
  state: string;
  /** With the id, this names it for good. */
  started: string;
}

function commandOf(pid: number): string {
  try {
    return readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trimEnd();
  } catch {
    return "";
  }
}

function look(pid: number): HostProcess | undefined {
  try {
    const fields = processStatus(pid);
    return { pid, state: fields[0] ?? "", parent: Number(fields[1]), started: fields[19] ?? "" };
  } catch {
    return undefined;
  }
}

/** A launcher that its supervisor has yet to reap runs nothing any more. */
export function isRunning({ pid, started }: HostProcess): boolean {
  const now = look(pid);
  return now?.started === started && now.state !== "Z";
}

/** The process table at one moment. */
export class ProcessTable {
  readonly #children = new Map<number, HostProcess[]>();
  readonly #commands = new Map<number, string>();

  constructor() {
    for (const name of readdirSync("/proc")) {
      const found = /^\d+$/.test(name) ? look(Number(name)) : undefined;
      if (!found) continue;
      if (!this.#children.has(found.parent)) this.#children.set(found.parent, []);
      this.#children.get(found.parent)?.push(found);
    }
  }

  /** Any process can take a launcher's name, but only the supervisor can start its own children. */
  launchers(run: string, supervisor: number): HostProcess[] {
    return this.#below(supervisor).filter(({ pid }) => {
      const command = this.#commands.get(pid) ?? commandOf(pid);
      this.#commands.set(pid, command);
      return command.includes("/cofferdam-helper launch ") && command.includes(`/runs/${run}/`);
    });
  }

  /** Each is the first process of its namespace, whose death is that of all the others. */
  keepers(run: string, supervisor: number): HostProcess[] {
    return this.launchers(run, supervisor).flatMap(({ pid }) => this.#below(pid));
  }

  /** All that runs below the keepers. */
  inside(run: string, supervisor: number): HostProcess[] {
    const found = this.keepers(run, supervisor).flatMap(({ pid }) => this.#below(pid));
    for (const { pid } of found) found.push(...this.#below(pid));
    return found;
  }

  #below(pid: number): HostProcess[] {
    return this.#children.get(pid) ?? [];
  }
}

/** For the log. A command is the process's own word. Our helper's, and gVisor's stubs, which have none, are left out. */
export function describeProcesses(all: HostProcess[]): { processes: object[]; unlisted?: number } {
  const processes: object[] = [];
  for (const [index, { pid, parent, state }] of all.entries()) {
    if (processes.length === MOST_LISTED.processes) return { processes, unlisted: all.length - index };
    const command = commandOf(pid).slice(0, MOST_LISTED.characters);
    if (command && !command.startsWith(`${HELPER_PATH} launch `)) processes.push({ pid, parent, state, command });
  }
  return { processes };
}

/** Through the helper, since only a descriptor can name a process whose id may be reused at any moment. */
export async function signalAll(signal: "SIGTSTP" | "SIGKILL", processes: HostProcess[]): Promise<void> {
  if (processes.length === 0) return;
  const words = [constants.signals[signal], ...processes.flatMap(({ pid, started }) => [pid, started])].map(String);
  const [code] = await once(spawn(HELPER_PATH, ["signal", ...words], { env: {}, stdio: "ignore" }), "exit");
  if (code !== 0) throw new Error(`its processes cannot be sent ${signal} (${code && getSystemErrorName(-code)})`);
}
