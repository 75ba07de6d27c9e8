/** Puts a sandbox's limits into cgroups below the caller's own, on either version of the kernel's interface. */
import { accessSync, constants, existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import { mountTable } from "../../mount-table.ts";
import { isWithin } from "../../paths.ts";
import type { CgroupPort, Cgroups } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";
import { findProgram } from "../../programs.ts";

type Limit = Cgroups["enforced"][number];
const CONTROLLERS: Record<Limit, string> = { memory: "memory", pids: "pids", cpus: "cpu" };
const PERIOD_US = 100_000;
const LARGEST_PAGE = 65_536;

const readWords = (path: string) => readFileSync(path, "utf8").trim().split(/\s+/);

function isWritable(path: string): boolean {
  try {
    accessSync(path, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** A process's cgroup directories, by v1 controller. The v2 one is under the empty name. */
function membership(pid: number | "self"): Map<string, string> {
  const mounts = mountTable();
  const directories = new Map<string, string>();
  for (const [, names = "", group = ""] of readFileSync(`/proc/${pid}/cgroup`, "utf8").matchAll(
    /^\d+:([^:]*):(.*)$/gm,
  )) {
    for (const name of names.split(",")) {
      const mount = mounts.findLast(
        ({ type, options, root }) =>
          (name ? type === "cgroup" && options.includes(name) : type === "cgroup2") && isWithin(group, root),
      );
      const directory = mount && join(mount.path, relative(mount.root, group));
      if (directory && existsSync(directory)) directories.set(name, directory);
    }
  }
  return directories;
}

/** A v2 group that holds processes cannot hand controllers down, so the service manager is asked for a new one. */
function scopeCommand(unit: string): CgroupPort["wrapper"] {
  const program = findProgram("systemd-run");
  const isRoot = process.geteuid?.() === 0;
  const runtime = process.env.XDG_RUNTIME_DIR ?? `/run/user/${process.geteuid?.()}`;
  if (!program || !existsSync(isRoot ? "/run/systemd/system" : join(runtime, "systemd/private"))) return undefined;
  const options = ["--scope", "--quiet", "--collect", `--unit=${unit}`, "--property=Delegate=yes"];
  return { argv: [program, ...(isRoot ? [] : ["--user"]), ...options, "--"], env: { XDG_RUNTIME_DIR: runtime } };
}

/** One sandbox's cgroups. Nothing exists until `create`. */
export class SandboxCgroups implements CgroupPort {
  readonly wrapper: CgroupPort["wrapper"];
  readonly #limits: Policy["limits"];
  readonly #places = new Map<Limit, { directory: string; v2: boolean }>();
  readonly #unplaced: Limit[] = [];

  constructor(id: string, limits: Policy["limits"]) {
    this.#limits = limits;
    const name = `cofferdam-${id}`;
    const own = membership("self");
    const unified = own.get("");
    const handedDown = unified ? readWords(join(unified, "cgroup.subtree_control")) : [];
    for (const limit of ["memory", "pids", ...(limits.cpus ? ["cpus"] : [])] as Limit[]) {
      const v1 = own.get(CONTROLLERS[limit]);
      const parent = v1 ?? (handedDown.includes(CONTROLLERS[limit]) ? unified : undefined);
      if (parent && isWritable(parent)) this.#places.set(limit, { directory: join(parent, name), v2: !v1 });
      else if (!v1) this.#unplaced.push(limit);
    }
    const usesUnified = [...this.#places.values()].some(({ v2 }) => v2);
    this.wrapper = unified && !usesUnified && this.#unplaced.length > 0 ? scopeCommand(name) : undefined;
  }

  /** What `removeCgroups` has to remove. A scope goes by itself. */
  get directories(): string[] {
    return [...new Set([...this.#places.values()].map(({ directory }) => directory))];
  }

  create(tasks: number, scoped?: number, memory = this.#limits.memory): Cgroups {
    try {
      if (scoped) this.#divideScope(scoped);
      for (const directory of this.directories) mkdirSync(directory);
      const counters = [...this.#places].flatMap(([limit, place]) => this.#set(limit, place, { tasks, memory }));
      // On v1, moving the one thread avoids a lock that costs tens of milliseconds.
      const files = [...this.#places.values()].map(({ directory, v2 }) =>
        join(directory, v2 ? "cgroup.procs" : "tasks"),
      );
      return { join: [...new Set(files)], counters, enforced: [...this.#places.keys()] };
    } catch (cause) {
      throw new CofferdamError("isolation", `cannot put the limits into a cgroup: ${messageOf(cause)}`, {
        fix: "Ask for no more than the cgroup that cofferdam runs in has itself.",
        cause,
      });
    }
  }

  #divideScope(launcher: number): void {
    const scope = membership(launcher).get("");
    if (!scope) return;
    const available = readWords(join(scope, "cgroup.controllers"));
    mkdirSync(join(scope, "keeper"));
    writeFileSync(join(scope, "keeper/cgroup.procs"), `${launcher}`);
    for (const limit of this.#unplaced.filter((name) => available.includes(CONTROLLERS[name]))) {
      writeFileSync(join(scope, "cgroup.subtree_control"), `+${CONTROLLERS[limit]}`);
      this.#places.set(limit, { directory: join(scope, "workload"), v2: true });
    }
  }

  #set(
    limit: Limit,
    { directory, v2 }: { directory: string; v2: boolean },
    { tasks, memory }: { tasks: number; memory: number },
  ): Cgroups["counters"] {
    const file = (name: string) => join(directory, name);
    const write = (name: string, value: string | number) => {
      writeFileSync(file(name), `${value}`, { flag: "r+" });
      const actual = readWords(file(name)).join(" ");
      if (actual !== `${value}`) throw new Error(`${name} reads ${actual} after ${value} was written`);
    };
    if (limit === "pids") {
      write("pids.max", tasks);
      return [{ limit, file: file("pids.events"), key: "max " }];
    }
    if (limit === "cpus") {
      const quota = Math.round((this.#limits.cpus ?? 0) * PERIOD_US);
      if (v2) write("cpu.max", `${quota} ${PERIOD_US}`);
      else write("cpu.cfs_quota_us", quota);
      return [];
    }
    const bytes = memory - (memory % LARGEST_PAGE);
    write(v2 ? "memory.max" : "memory.limit_in_bytes", bytes);
    // Swap would be a way around the limit.
    const swap = v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes";
    if (existsSync(file(swap))) write(swap, v2 ? 0 : bytes);
    else if (!v2) write("memory.swappiness", 0);
    return [{ limit, file: file(v2 ? "memory.events" : "memory.oom_control"), key: "oom_kill " }];
  }
}

/** The kernel takes a moment to let go of a group whose processes have just been killed. */
export async function removeCgroups(directories: string[]): Promise<void> {
  for (const directory of directories) {
    for (let wait = 1; existsSync(directory); wait *= 2) {
      try {
        rmdirSync(directory);
      } catch (error) {
        if (errnoOf(error) !== "ENOENT" && (errnoOf(error) !== "EBUSY" || wait > 4096)) throw error;
        await sleep(wait);
      }
    }
  }
}
