/** What a policy or a run could reach if a layer failed now. It starts nothing, and reads no credential. */
import { CofferdamError } from "../../errors.ts";
import { logPath } from "../../evidence/head.ts";
import { readEvents } from "../../evidence/read.ts";
import { atOnce, type Steps } from "../../evidence/steps.ts";
import { verifying } from "../../evidence/verify.ts";
import { parseRule } from "../../policy/egress/index.ts";
import { type Granted, grantedBy } from "../../policy/granted.ts";
import type { Policy, PolicyInput } from "../../policy/types.ts";
import { findRun, liveRuns } from "../../sandbox/runs/runs.ts";
import { inspectObject } from "./load.ts";
import { casesOf, flagsOf, type Setting, scoreOf } from "./score.ts";
import { candidates } from "./shrink.ts";
import type { Radius, StartedBy } from "./types.ts";

export type * from "./types.ts";

const MOST_CHANGES = 5;
const BY_POLICY = "Give its policy instead: cofferdam radius --policy FILE";
/** The small addend keeps the order in which floats were summed from deciding a half. */
const round = (value: number) => Math.round(value * 10 + 1e-6) / 10;

function measure(granted: Granted, setting: Setting, subject: Pick<Radius, "run" | "policy">): Radius {
  const cases = casesOf(granted, setting);
  const score = round(scoreOf(cases));
  const shrink = [...candidates(granted)]
    .map(([change, changed]) => ({ change, score: round(scoreOf(casesOf({ ...granted, ...changed }, setting))) }))
    .filter((candidate) => candidate.score < score)
    .sort((a, b) => a.score - b.score);
  return {
    ...{ version: 1, ...subject, profile: granted.profile, isolation: granted.isolation },
    ...{ startedBy: setting.startedBy, score },
    cases: cases.map(({ reach, ...one }) => ({
      ...{ ...one, score: round(one.score) },
      reach: reach.map((entry) => ({ ...entry, points: round(entry.points) })),
    })),
    flags: flagsOf(granted),
    shrink: shrink.slice(0, MOST_CHANGES),
  };
}

/**
 * The radius of a policy. `startedBy` is by default a user, which is the wider case, so that the number is the same on
 * every machine. The `multi-tenant` profile is always started by root.
 *
 * @example
 * const { score, shrink } = radiusOfPolicy({ egress: { allow: [{ registry: "npm" }] } });
 */
export function radiusOfPolicy(input: PolicyInput | Policy = {}, options: { startedBy?: StartedBy } = {}): Radius {
  const policy = inspectObject(input);
  const startedBy = policy.profile === "multi-tenant" ? "root" : (options.startedBy ?? "user");
  return measure(grantedBy(policy), { startedBy, neighbours: [] }, { policy: policy.source });
}

/** The radius of a run, live or ended, with every rule that it has been given. `reference` is as on the command line. */
export function radiusOfRun(reference: string, { tenant }: { tenant?: string } = {}): Radius {
  return atOnce(measuring(reference, tenant));
}

/** @internal */
export function* measuring(reference: string, tenant: string | undefined): Steps<Radius> {
  const { id, live } = findRun(reference);
  const { intact, problem } = yield* verifying(id);
  // A line that was changed may have been a rule, and the answer would then understate.
  if (!intact) throw new CofferdamError("log", `the log of run ${id} is not intact: ${problem}`, { fix: BY_POLICY });
  let granted: Granted | undefined;
  let startedBy: StartedBy = "user";
  for (const event of readEvents(logPath(id))) {
    yield;
    if (event.type === "run.start") {
      if (event.isolation === "none") {
        const problem = `run ${id} is a hook's session with no sandbox, so it can reach all that your account can`;
        throw new CofferdamError("run", problem, { fix: "To bound that, start the agent with: cofferdam run" });
      }
      granted = event.grants as Granted | undefined;
      if (event.uid === 0) startedBy = "root";
    }
    if (event.type !== "policy" || !granted) continue;
    if (event.action === "allow") granted.allow.push(parseRule(event.target ?? ""));
    if (event.action === "enforce") granted.emulated = event.emulated === true;
  }
  if (granted?.version !== 1) {
    throw new CofferdamError(
      "log",
      `the log of run ${id} is from another release, and does not say what it was granted`,
      {
        fix: BY_POLICY,
      },
    );
  }
  const neighbours = live ? liveRuns().flatMap((run) => (run.id === id ? [] : [run.tenant])) : [];
  // One tenant is not told who else is here.
  const known = neighbours.filter((other) => other === (tenant ?? other));
  return measure(granted, { startedBy, neighbours: known }, { run: id });
}
