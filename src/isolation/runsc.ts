/** Finds gVisor's `runsc`, and chooses flags by asking it, since their names and defaults differ between releases. */
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, realpathSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError } from "../errors.ts";
import { stateDirectory } from "../paths.ts";
import { findTrusted, hostPath } from "../programs.ts";
import { printable } from "../text.ts";

export function findRunsc(untrusted: string[]): string {
  const found = findTrusted("runsc", hostPath(), untrusted);
  if (found) return realpathSync.native(found);
  throw new CofferdamError("isolation", "runsc: not found on PATH", { fix: "Install it: sudo apt-get install runsc" });
}

/** What `runsc flags` prints. Asking takes as long as a container's whole start, so the answer is kept. */
export function flagHelp(runsc: string): string {
  const { dev, ino, ctimeMs } = statSync(runsc);
  const directory = join(stateDirectory(), "cache");
  const cached = join(directory, `runsc-flags-${dev}-${ino}-${ctimeMs}`);
  if (existsSync(cached)) return readFileSync(cached, "utf8");
  const { stdout, stderr, error } = spawnSync(runsc, ["flags"], {
    env: {},
    cwd: "/",
    encoding: "utf8",
    timeout: 30_000,
  });
  const help = `${stdout}${stderr}`;
  if (!knows(help, "platform")) {
    throw new CofferdamError(
      "isolation",
      `${runsc} does not answer as gVisor's runsc: ${printable(error?.message ?? help.slice(0, 200))}`,
      {
        fix: "Install it again: sudo apt-get install --reinstall runsc",
      },
    );
  }
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  writeFileSync(`${cached}.${process.pid}`, help, { mode: 0o600 });
  renameSync(`${cached}.${process.pid}`, cached);
  return help;
}

function knows(help: string, flag: string): boolean {
  return new RegExp(`^\\s*--?${flag}\\b(?!-)`, "m").test(help);
}

/** Whether it needs native/preload/gvisor.c. Version strings differ by packager, so a later flag stands for the date. */
export function needsPreload(help: string): boolean {
  return !knows(help, "host-settings");
}

/** `servesRenames`: a process can have one seccomp listener, so systrap, which wants its own, is out. */
export function chooseFlags(help: string, servesRenames: boolean): string[] {
  const wanted = {
    platform: /\bsystrap\b/.test(help) && !servesRenames ? "systrap" : "ptrace",
    network: "sandbox",
    // We make the cgroups, and the workload's writes must reach our layers rather than an overlay of gVisor's own.
    "ignore-cgroups": "true",
    overlay2: "none",
    "host-uds": "none",
    "host-fifo": "none",
    directfs: "false",
  };
  return Object.entries(wanted).flatMap(([flag, value]) => (knows(help, flag) ? [`--${flag}=${value}`] : []));
}
