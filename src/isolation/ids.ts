/** Who a sandbox is on the host. It is never uid 0. */
import { existsSync, lchownSync, lstatSync, readdirSync, readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { CofferdamError } from "../errors.ts";
import type { Policy } from "../policy/types.ts";
import { findProgram } from "../programs.ts";
import { shellWord } from "../text.ts";
import type { Step } from "./launch.ts";
import { tenantNumber } from "./tenants.ts";

/** The workload's uid and gid inside. native/launch/launch.h has the same number. */
export const WORKLOAD_ID = 1000;
/** Above the ranges that shadow's tools and systemd hand out, and below 2^31, where some programs go wrong. */
const ROOT_RANGE = 0x7000_0000;
const RANGE = 65_536;
/** Ranges beside the default tenant's. systemd keeps the last two below 2^31. */
const TENANT_RANGES = 4093;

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

/** The host's id for a tenant's workloads that root starts. No other tenant has an id of its range. */
export function hostIdOf({ tenant }: Pick<Policy, "tenant">): number {
  return ROOT_RANGE + WORKLOAD_ID + (tenant === "default" ? 0 : tenantNumber(tenant, TENANT_RANGES) * RANGE);
}

/** Gives a directory to a workload, with whatever it inherited there from another tenant's. */
export function giveTo(id: number, directory: string | Buffer): void {
  lchownSync(directory, id, id);
  for (const name of readdirSync(directory, "buffer")) {
    const path = Buffer.concat([Buffer.from(directory), Buffer.from("/"), name]);
    const status = lstatSync(path, { throwIfNoEntry: false });
    // Nothing that a live workload of this tenant can make, and so swap for a link, is entered.
    if (!status || status.uid < ROOT_RANGE || Math.floor(status.uid / RANGE) === Math.floor(id / RANGE)) continue;
    if (status.isDirectory()) giveTo(id, path);
    else lchownSync(path, id, id);
  }
}

function privilegedSteps(ids: number[], policy: Policy): Step[] {
  const own = hostIdOf(policy);
  const map = ids.map((id) => `${id} ${own - WORKLOAD_ID + id} 1`).join("\n");
  return [["host-id", own], ...["uid_map", "gid_map"].map((file) => ["map", file, map])];
}

/** An ordinary user's workloads are all that user, since they must own that user's files. */
function requireNoTenancy({ profile }: Policy): void {
  if (profile !== "multi-tenant") return;
  throw new CofferdamError(
    "isolation",
    'the "multi-tenant" profile gives each tenant its own uids, which only root can',
    {
      fix: "Run it as root. For one tenant's code: --profile generated --isolation microvm",
    },
  );
}

/** Maps the workload's id alone. */
export function singleId(policy: Policy): Step[] {
  if (isPrivileged()) return privilegedSteps([WORKLOAD_ID], policy);
  requireNoTenancy(policy);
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
export function severalIds(others: number[], policy: Policy): Step[] {
  if (isPrivileged()) return privilegedSteps([WORKLOAD_ID, ...others], policy);
  requireNoTenancy(policy);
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
