/** From what was observed to the report. Pure. */
import { SCENARIOS } from "../scenarios.ts";
import { CHECKS } from "./checks.ts";
import { type Facts, readFacts } from "./facts.ts";
import { FILES } from "./probe.ts";
import { JUDGES } from "./scenarios.ts";
import type { CheckName, Finding, Observation, Verification } from "./types.ts";
import { runscDate } from "./versions.ts";

const YEAR = 365 * 24 * 3_600_000;

function* notesOn({ kernel, isLocal, host, ours }: Facts, now: number): Generator<string> {
  if (kernel === "gvisor") yield "The kernel version that gVisor reports is made up, and was not judged.";
  if (kernel === "other") yield "Its kernel is a VM's or another machine's. \"The host\" is whatever that kernel runs.";
  if (!isLocal) yield "It may run on another machine, to which this one's versions do not apply.";
  if (ours?.emulated) yield "The microVM is emulated, and QEMU does not treat its emulator as a security boundary.";
  const built = runscDate(host.versions.runsc ?? "");
  if (built && now - built.getTime() > YEAR) {
    const day = built.toISOString().slice(0, 10);
    yield `This machine's runsc dates from ${day}, and lacks gVisor's fixes since then unless they were backported. Update it.`;
  }
}

export function judge(observation: Observation, now = Date.now()): Verification {
  const facts = readFacts(observation);
  const { host, ours, wrapper, kernel, kernelVersion } = facts;
  const decide = ([check, fix]: [(facts: Facts) => Finding, string]) => {
    const finding = check(facts);
    return finding.status === "closed" ? finding : { ...finding, fix };
  };
  const scenarios = SCENARIOS.map((scenario) => ({ ...scenario, ...decide(JUDGES[scenario.name]) }));
  const checks = (Object.keys(CHECKS) as CheckName[]).map((name) => ({ name, ...decide(CHECKS[name]) }));
  const started = ours && { run: ours.run, isolation: ours.isolation, emulated: ours.emulated };
  return {
    version: 1,
    ok: ![...scenarios, ...checks].some(({ status }) => status === "open"),
    sandbox: { wrapper: wrapper?.[0], ...started, kernel, kernelVersion },
    host: { applies: facts.isLocal, kernel: host.kernel, versions: host.versions },
    scenarios,
    checks,
    unread: Object.entries({ ...FILES, pid: "/proc/self/ns/pid" }).flatMap(([name, path]) =>
      facts.sections.has(name) ? [] : path,
    ),
    notes: [...notesOn(facts, now)],
  };
}
