import { type Drill, drill as rehearse } from "../assessment/drill/index.ts";
import { loadPolicy } from "../policy/load.ts";
import type { PolicyFlags } from "../policy/types.ts";
import { formatDuration } from "../policy/units.ts";
import { untilInterrupted } from "./interruption.ts";
import { printLines, table, toJson } from "./output.ts";

const TIMES = { "last byte out": "lastByteMs", revocation: "revocationMs", "last process": "lastProcessMs" } as const;

function describe({ ok, isolation, credentials, rehearsals, notes }: Drill): string[] {
  const time = (milliseconds: number | null) => (milliseconds === null ? "-" : formatDuration(milliseconds));
  const checks = (rehearsals[0]?.checks ?? []).map(({ name, detail }, index) => {
    const results = rehearsals.map((rehearsal) => rehearsal.checks[index]);
    const broken = results.find((result) => !result?.ok);
    return [name, ...results.map((result) => (result?.ok ? "ok" : "BROKE")), broken?.detail ?? detail];
  });
  return [
    `The kill switch on ${isolation}${credentials.length > 0 ? `, with stand-ins for: ${credentials.join(", ")}` : ""}`,
    "",
    ...table([
      ["supervisor", ...rehearsals.map(({ supervisor }) => supervisor), ""],
      ...Object.entries(TIMES).map(([name, key]) => [name, ...rehearsals.map((rehearsal) => time(rehearsal[key]))]),
      [],
      ...checks,
    ]),
    "",
    'Times run from the start of "cofferdam kill". A wedged supervisor lets no byte out to begin with.',
    ...notes,
    ok ? "Nothing else broke." : "Something broke.",
  ];
}

export async function drill(flags: PolicyFlags & { policy?: string; json?: boolean }): Promise<number> {
  const policy = await loadPolicy({ file: flags.policy, flags });
  return untilInterrupted(async (signal) => {
    const report = await rehearse(policy, signal);
    await printLines(flags.json ? [toJson(report)] : describe(report));
    return report.ok ? 0 : 1;
  });
}
