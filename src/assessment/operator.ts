/** The operator of this user's state directory. */
import type { Approval } from "../authorization/approvals/types.ts";
import { CofferdamError } from "../errors.ts";
import { tracing } from "../evidence/chain.ts";
import { inSlices } from "../evidence/steps.ts";
import { verifying } from "../evidence/verify.ts";
import { kill } from "../sandbox/containment/kill.ts";
import { answerApproval, listApprovals } from "../sandbox/control/approvals.ts";
import type { Operator as OperatorOf, RunSummary } from "../sandbox/control/operator.ts";
import { isAlive } from "../sandbox/runs/owner.ts";
import { claims, findRun, liveRuns, type Run, runIds, workspaceOf } from "../sandbox/runs/runs.ts";
import { type Opening, openingOf, pageOf, summarize } from "../sandbox/runs/summaries.ts";
import { type ApplyResult, ConflictError, Workspace } from "../state/workspace/index.ts";
import { shellWord } from "../text.ts";
import type { Radius } from "./radius/index.ts";

export type * from "../sandbox/control/operator.ts";
export type Operator = OperatorOf<Radius>;

const NOTHING: ApplyResult = { applied: [], merged: [], kept: [], beside: [], leftOut: [], flagged: [] };

/** The runs that one tenant may know of, or all. */
function register(tenant: string | undefined) {
  // How an ended run began does not change, and a dashboard lists every run again and again.
  let settled = new Map<string, Opening>();

  function list(all: boolean, prefix = ""): RunSummary[] {
    const claimed = new Set(claims().map(({ id }) => id));
    const live = new Map(liveRuns().map((run) => [run.id, run]));
    const ids = (all ? runIds() : [...live.keys()]).filter((id) => id.startsWith(prefix));
    const openings = ids.map((id) => [id, settled.get(id) ?? openingOf(id)] as const);
    if (all && !prefix) settled = new Map(openings.filter(([id, { start }]) => start && !claimed.has(id)));
    return openings
      .map(([id, opening]) => summarize(id, live.get(id), opening))
      .filter((run) => tenant === undefined || run.tenant === tenant)
      .sort((a, b) => a.started.localeCompare(b.started));
  }

  /** To a tenant, another's run is as one that does not exist: it makes no prefix ambiguous, and is never `last`. */
  function find(reference: string): Run {
    if (tenant === undefined) return findRun(reference);
    const matches = reference === "last" ? list(true).slice(-1) : reference ? list(true, reference.toLowerCase()) : [];
    if (matches.length === 1 && matches[0]) return findRun(matches[0].id);
    const name = shellWord(reference.slice(0, 64));
    throw new CofferdamError(
      "run",
      matches.length ? `${name} begins ${matches.length} runs` : `there is no run ${name}`,
      {
        fix: 'Give an id from "cofferdam ps --all", a prefix of only one, or last.',
      },
    );
  }

  return { list, find };
}

/** Given a `tenant`, it can neither see nor touch the runs of another, nor one whose log no longer names its tenant. */
export function localOperator({ tenant }: { tenant?: string } = {}): Operator {
  const { list, find } = register(tenant);
  // A held action never changes, and may be megabytes long.
  let known: Approval[] = [];
  const open = (reference: string) => {
    const { id, directory } = find(reference);
    const work = Workspace.exists(workspaceOf(directory)) ? Workspace.open(workspaceOf(directory)) : undefined;
    return { work, place: { run: id, workspace: work?.path } };
  };
  return {
    runs: async ({ all = false } = {}) => list(all),
    async run(reference) {
      const { id } = find(reference);
      const live = liveRuns().find((run) => run.id === id);
      return summarize(id, live, openingOf(id));
    },
    async events(reference, query = {}) {
      const { id } = find(reference);
      // Whoever cleans up after a dead or silent supervisor still writes to its log.
      const isOpen = claims().some((claim) => claim.id === id && (claim.phase === "running" || isAlive(claim.owner)));
      return pageOf(id, isOpen, query);
    },
    chain: async (reference, seq) => inSlices(tracing(find(reference).id, seq)),
    verify: async (reference, { anchor } = {}) => inSlices(verifying(find(reference).id, anchor)),
    async changes(reference, { paths } = {}) {
      const { work, place } = open(reference);
      return { ...place, changes: (await work?.changes(paths)) ?? [] };
    },
    async diff(reference, { paths = [], ...options } = {}) {
      const { work, place } = open(reference);
      return { ...place, changes: (await work?.show(paths, options)) ?? [] };
    },
    async apply(reference, { paths, keepBoth, shown } = {}) {
      const { work, place } = open(reference);
      try {
        return { ...place, ...((await work?.apply(paths, { keepBoth, shown })) ?? NOTHING), conflicts: [] };
      } catch (error) {
        if (!(error instanceof ConflictError)) throw error;
        const { conflicts, message: problem, canKeepBoth } = error;
        return { ...place, ...NOTHING, conflicts, problem, canKeepBoth };
      }
    },
    async discard(reference) {
      const { id, directory, live } = find(reference);
      if (live)
        throw new CofferdamError("run", `run ${id} is still live`, { fix: `End it first: cofferdam kill ${id}` });
      const discarded = Workspace.exists(workspaceOf(directory));
      await Workspace.discard(workspaceOf(directory));
      return { run: id, discarded };
    },
    async approvals({ run } = {}) {
      const silent = new Set<string>();
      const scope = { tenant, run: run === undefined ? run : find(run).id, onSilent: (id: string) => silent.add(id) };
      const held = await listApprovals(scope, known);
      if (run === undefined) known = held;
      return { held, silent: [...silent] };
    },
    answer: async (id, answer, { via = "api" } = {}) => answerApproval(id, answer, { tenant, via }),
    radius: async (reference) => inSlices((await import("./radius/index.ts")).measuring(find(reference).id, tenant)),
    async kill(target, options) {
      const { run, agent, all } = target;
      const isOneWay = [run, agent ?? target.tenant, all || undefined].filter((way) => way !== undefined).length === 1;
      // A target that names no way, or two, is refused there.
      if (tenant === undefined || !isOneWay) return kill(target, options);
      if (run !== undefined) return kill({ run: find(run).id }, options);
      return (target.tenant ?? tenant) === tenant ? kill({ agent, tenant }, options) : [];
    },
  };
}
