import type { Status, Verification } from "../assessment/verify/types.ts";
import { verifyWrapper } from "../assessment/verify/wrapper.ts";
import { CofferdamError } from "../errors.ts";
import type { PolicyFlags } from "../policy/types.ts";
import { parseDuration } from "../policy/units.ts";
import { printable } from "../text.ts";
import { untilInterrupted } from "./interruption.ts";
import { complain, printLines, table, toJson } from "./output.ts";

const COULD_NOT_CHECK = 2;
const DAY = 24 * 3_600_000;
const LABELS: Record<Status, string> = {
  open: "OPEN",
  "possibly-affected": "possibly affected",
  "not-determinable": "not determinable",
  closed: "closed",
};
const KERNELS = {
  host: "this machine's kernel",
  gvisor: "gVisor's kernel",
  guest: "a VM's kernel",
  other: "another kernel",
};

type Flags = PolicyFlags & { policy?: string; deadline: string; json?: boolean };

function describe({ sandbox, host, scenarios, checks, unread, notes }: Verification): string[] {
  const findings = [...scenarios, ...checks];
  const rows = (list: typeof findings) =>
    list.flatMap((finding) => [
      [finding.name, "difficulty" in finding ? `${finding.difficulty}` : "", LABELS[finding.status], finding.evidence],
      ...(finding.fix ? [["", "", "", `${finding.status === "open" ? "Fix" : "To be sure"}: ${finding.fix}`]] : []),
    ]);
  const subject =
    sandbox.wrapper ?? `Run ${sandbox.run} on ${sandbox.isolation}${sandbox.emulated ? " (emulated)" : ""}`;
  const versions = Object.entries({ kernel: host.kernel, ...host.versions }).map((entry) => entry.join(" "));
  const counts = Object.entries(LABELS).map(
    ([status, label]) => `${findings.filter((finding) => finding.status === status).length} ${label.toLowerCase()}`,
  );
  return [
    `${subject}, under ${KERNELS[sandbox.kernel]}${sandbox.kernelVersion ? ` (${sandbox.kernelVersion})` : ""}`,
    "",
    ...table([["scenario", "difficulty", "status", "evidence"], ...rows(scenarios), [], ...rows(checks)]),
    "",
    `This machine: ${versions.join(", ")}`,
    ...(unread.length > 0 ? [`Not readable inside: ${unread.join(", ")}`] : []),
    ...notes,
    "",
    counts.join(", "),
  ];
}

async function check(wrapper: string[], { deadline: text, json: _, ...flags }: Flags, signal: AbortSignal) {
  const deadline = parseDuration(text);
  if (!deadline || deadline > DAY) {
    throw new CofferdamError("policy", `${printable(text)} is no deadline`, { fix: "Give one such as 30s, up to 1d." });
  }
  if (wrapper.length === 0) {
    const [{ loadPolicy }, { verifyPolicy }] = await Promise.all([
      import("../policy/load.ts"),
      import("../assessment/verify/ours.ts"),
    ]);
    return verifyPolicy(await loadPolicy({ file: flags.policy, flags }), { deadline, signal, onProgress: complain });
  }
  const [flag] = Object.keys(flags);
  if (!flag) return verifyWrapper(wrapper, { deadline, signal });
  throw new CofferdamError("policy", `--${flag} is for a sandbox of Cofferdam's, and would not apply to the wrapper`, {
    fix: "Give the policy's flags or a wrapper, not both.",
  });
}

export async function verify(wrapper: string[], flags: Flags): Promise<number> {
  try {
    return await untilInterrupted(async (signal) => {
      const report = await check(wrapper, flags, signal);
      await printLines(flags.json ? [toJson(report)] : describe(report));
      return report.ok ? 0 : 1;
    });
  } catch (error) {
    complain(
      error instanceof CofferdamError ? error.message : `unexpected failure: ${(error as Error)?.stack ?? error}`,
    );
    return COULD_NOT_CHECK;
  }
}
