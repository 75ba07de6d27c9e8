import { CofferdamError } from "../errors.ts";
import { BACKENDS } from "../isolation/index.ts";
import { PROFILES } from "../policy/profiles.ts";
import type { Isolation } from "../policy/types.ts";
import { formatDuration } from "../policy/units.ts";
import { checkTiers, type TierReport } from "../sandbox/checkup.ts";
import { printable } from "../text.ts";
import { complain, printLines, toJson } from "./output.ts";

function describe({ tier, works, emulated, duration = 0, limits = {}, problem = "" }: TierReport): string[] {
  const label = tier.padEnd(12);
  if (!works) return [`${label}does not work`, ...problem.split("\n").map((line) => `  ${printable(line.trim())}`)];
  const held = Object.entries(limits).map(([limit, enforcer]) => `${limit} by ${enforcer}`);
  return [`${label}works${emulated ? ", emulated" : ""} (${formatDuration(duration)}); limits: ${held.join(", ")}`];
}

/** Exits 0 if the tiers that are named work or, with none named, if the default profile can run. */
export async function doctor(named: string[], { json }: { json?: boolean }): Promise<number> {
  const known = Object.keys(BACKENDS) as Isolation[];
  const unknown = named.find((name) => !Object.hasOwn(BACKENDS, name));
  if (unknown !== undefined)
    throw new CofferdamError("isolation", `there is no tier "${unknown}"`, { fix: `Choose from: ${known.join(", ")}` });
  const tiers = await checkTiers(named.length > 0 ? (named as Isolation[]) : known, complain);
  const needed = named.length > 0 ? named : [PROFILES.generated.floor];
  const ready = needed.every((name) => tiers.some(({ tier, works }) => works && tier === name));
  const lines = tiers.flatMap(describe);
  if (tiers.some(({ limits }) => limits?.memory === "watchdog")) {
    lines.push(
      "No cgroup is writable, so a watchdog holds memory and CPU. With systemd, to have the kernel hold them:",
    );
    lines.push('  sudo loginctl enable-linger "$USER"');
  }
  if (named.length === 0)
    lines.push(ready ? "The default profile can run." : "The default profile needs gVisor, and cannot run.");
  await printLines(json ? [toJson({ ready, tiers })] : lines);
  return ready ? 0 : 1;
}
