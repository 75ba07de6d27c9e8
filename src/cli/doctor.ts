import { PROFILES } from "../policy/profiles.ts";
import { formatDuration } from "../policy/units.ts";
import { checkTiers, type TierReport } from "../sandbox/checkup.ts";
import { printable } from "../text.ts";
import { printLines, toJson } from "./output.ts";

function describe({ tier, works, duration = 0, limits = {}, problem = "" }: TierReport): string[] {
  const label = tier.padEnd(11);
  if (!works) return [`${label}does not work`, ...problem.split("\n").map((line) => `  ${printable(line.trim())}`)];
  const held = Object.entries(limits).map(([limit, enforcer]) => `${limit} by ${enforcer}`);
  return [`${label}works (${formatDuration(duration)}); limits: ${held.join(", ")}`];
}

/** Exits 0 if the default profile can run. */
export async function doctor({ json }: { json?: boolean }): Promise<number> {
  const tiers = await checkTiers();
  const ready = tiers.some(({ tier, works }) => works && tier === PROFILES.generated.floor);
  const lines = tiers.flatMap(describe);
  if (tiers.some(({ limits }) => limits?.memory === "watchdog")) {
    lines.push(
      "No cgroup is writable, so a watchdog holds memory and CPU. With systemd, to have the kernel hold them:",
    );
    lines.push('  sudo loginctl enable-linger "$USER"');
  }
  lines.push(ready ? "The default profile can run." : "The default profile needs gVisor, and cannot run.");
  await printLines(json ? [toJson({ ready, tiers })] : lines);
  return ready ? 0 : 1;
}
