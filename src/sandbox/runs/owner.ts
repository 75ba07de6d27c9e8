/** Names a process so that no later one, after a reboot or with the same id, can be taken for it. */
import { readFileSync, statSync } from "node:fs";

const boot = () => readFileSync("/proc/sys/kernel/random/boot_id", "utf8").slice(0, 8);
const namespace = () => `${statSync("/proc/self/ns/pid").ino}`;

/** The fields of proc_pid_stat(5) from the third, the state, on. The second is a name, and may hold anything. */
export function processStatus(pid: number | string): string[] {
  const text = readFileSync(`/proc/${pid}/stat`, "utf8");
  return text.slice(text.lastIndexOf(")") + 2).split(" ");
}

function startTime(pid: number | string): string | undefined {
  try {
    const fields = processStatus(pid);
    return fields[0] === "Z" ? undefined : fields[19];
  } catch {
    return undefined;
  }
}

export const nameOf = (pid: number) => [boot(), namespace(), pid, startTime(pid)].join("-");

export function ownName(): string {
  return [boot(), namespace(), process.pid, startTime("self")].join("-");
}

/** The process that feeds our standard input. Launchers such as npx and sh, which only hand that down, are passed over. */
export function clientName(): string {
  const inputOf = (pid: number) => {
    try {
      return statSync(`/proc/${pid}/fd/0`).ino;
    } catch {
      return undefined;
    }
  };
  let pid = process.ppid;
  while (pid > 1 && inputOf(pid) === inputOf(process.pid)) pid = Number(processStatus(pid)[1]);
  return nameOf(pid);
}

/** Undefined for a process in another PID namespace, which cannot be seen from here. */
export function isAlive(name: string): boolean | undefined {
  const [itsBoot, itsNamespace, pid = "", started] = name.split("-");
  if (itsBoot !== boot()) return false;
  return itsNamespace === namespace() ? startTime(pid) === started : undefined;
}

/** As by Ctrl-Z. */
export function isStopped(name: string): boolean {
  try {
    return processStatus(pidOf(name) ?? -1)[0] === "T";
  } catch {
    return false;
  }
}

/** Its id, if it is alive and can be seen from here. */
export function pidOf(name: string): number | undefined {
  return isAlive(name) ? Number(name.split("-")[2]) : undefined;
}
