/** Who a sandbox is on the host. It is never uid 0. */
import { existsSync, readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { CofferdamError } from "../errors.ts";
import type { Policy } from "../policy/types.ts";
import { findProgram } from "../programs.ts";
import { shellWord } from "../text.ts";
import type { Step } from "./launch.ts";

/** The workload's uid and gid inside. native/launch/launch.h has the same number. */
export const WORKLOAD_ID = 1000;
/** Above the ranges that shadow's tools and systemd hand out, and below 2^31, where some programs go wrong. */
const ROOT_RANGE = 0x7000_0000;
/** The host's id for the workloads that root starts. */
export const HOST_ID = ROOT_RANGE + WORKLOAD_ID;
const RANGE = 65_536;

/** Whether we are the machine's own root, who can idmap mounts, and not merely root of a user namespace. */
export function isPrivileged(): boolean {
  if (process.geteuid?.() !== 0) return false;
  const [, outside, count] = readFileSync("/proc/self/uid_map", "utf8").trim().split(/\s+/).map(Number);
  if (count === 2 ** 32 - 1) return true;
  if (outside !== 0) return false;
  throw new CofferdamError(
    "isolation",
    "this user namespace maps root to root, so a sandbox would be the host's root",
    {
      fix: "Run cofferdam outside that namespace, or as an ordinary user.",
    },
  );
}

function privilegedSteps(map: string): Step[] {
  return [["host-id", HOST_ID], ...["uid_map", "gid_map"].map((file) => ["map", file, map])];
}

/** Maps the workload's id alone. */
export function singleId(_policy?: Policy): Step[] {
  if (isPrivileged()) return privilegedSteps(`${WORKLOAD_ID} ${HOST_ID} 1`);
  return [
    ["map", "setgroups", "deny"],
    ["map", "uid_map", `${WORKLOAD_ID} ${process.geteuid?.()} 1`],
    ["map", "gid_map", `${WORKLOAD_ID} ${process.getegid?.()} 1`],
  ];
}

function subordinateStart(file: string, needed: number): number {
  const { username, uid } = userInfo();
  const ranges = (existsSync(file) ? readFileSync(file, "utf8") : "").split("\n").map((line) => line.trim().split(":"));
  const own = ranges.find(([owner, , count]) => (owner === username || owner === `${uid}`) && Number(count) >= needed);
  if (own) return Number(own[1]);
  const start = Math.max(100_000, ...ranges.map(([, first, count]) => Number(first) + Number(count) || 0));
  const range = `${start}-${start + RANGE - 1}`;
  throw new CofferdamError("isolation", `${file} gives ${username} no range of ids`, {
    fix: `Add one: sudo usermod --add-subuids ${range} --add-subgids ${range} ${shellWord(username)}`,
  });
}

/** Maps the workload's id, and `others` for the engine's own processes. */
export function severalIds(others: number[], _policy?: Policy): Step[] {
  if (isPrivileged()) {
    return privilegedSteps([WORKLOAD_ID, ...others].map((id) => `${id} ${ROOT_RANGE + id} 1`).join("\n"));
  }
  return Object.entries({ uid: process.geteuid?.(), gid: process.getegid?.() }).map(([kind, own]) => {
    const program = findProgram(`new${kind}map`);
    if (!program) {
      const fix = "Install it: sudo apt-get install uidmap";
      throw new CofferdamError("isolation", `new${kind}map: not found`, { fix });
    }
    const start = subordinateStart(`/etc/sub${kind}`, others.length);
    return ["map-with", program, WORKLOAD_ID, `${own}`, 1, ...others.flatMap((id, index) => [id, start + index, 1])];
  });
}
