/** One tenant's operator over all replicas. */
import type { Operator, RunSummary } from "../../assessment/operator.ts";
import { findId, notHeld } from "../../authorization/approvals/answer.ts";
import { CofferdamError } from "../../errors.ts";
import { checkTarget, type Killed, type KillOptions, type KillTarget } from "../../sandbox/containment/kill.ts";
import { shellWord } from "../../text.ts";
import type { Fleet } from "../fleet/index.ts";
import { onItsDisk } from "../fleet/stranded.ts";
import type { Member } from "./archive.ts";
import { borrowedRuns } from "./copies.ts";
import { type Hop, type Peer, Silent } from "./hop.ts";

export interface Reach extends Pick<Member, "database" | "home"> {
  hop: Hop;
  fleet: Fleet;
  /** This replica's own. */
  local: Operator;
  peers(): Promise<Peer[]>;
  /** Puts the log of a run whose replica is away into this state directory, for a while. */
  fetchLog(run: string): Promise<void>;
  kill(target: KillTarget, options: KillOptions): Promise<Killed[]>;
}

type Method = keyof Operator;
type Result<Name extends Method> = Awaited<ReturnType<Operator[Name]>>;

/** JSON would turn a parameter that is left out into null, which no default replaces. */
export function callOperator(operator: Operator, name: Method, parameters: unknown[]): Promise<unknown> {
  const method = operator[name] as (...given: unknown[]) => Promise<unknown>;
  return method(...parameters.map((parameter) => parameter ?? undefined));
}

export function sharedOperator(tenant: string, reach: Reach): Operator {
  const { database, hop, local } = reach;
  const { stranded } = reach.fleet;
  const logs = database.selectFrom("logs").where("tenant", "=", tenant);

  /** On that replica, or else here. */
  function on<Name extends Method>(peer: Peer | undefined, name: Name, ...parameters: Parameters<Operator[Name]>) {
    const result = peer ? hop.call(peer, "operator", tenant, name, parameters) : callOperator(local, name, parameters);
    return result as Promise<Result<Name>>;
  }

  /** From this replica and every other that answers. `homes` are theirs. */
  async function onAll<Name extends Method>(name: Name, ...parameters: Parameters<Operator[Name]>) {
    const ask = (peer?: Peer) =>
      on(peer, name, ...parameters).then(
        (result) => [{ home: peer?.home ?? reach.home, result }],
        (error) => (error instanceof Silent ? [] : Promise.reject(error)),
      );
    const answers = (await Promise.all([undefined, ...(await reach.peers())].map(ask))).flat();
    return { homes: answers.map(({ home }) => home), results: answers.map(({ result }) => result) };
  }

  async function locate(reference: string): Promise<{ run: string; home: string; peer?: Peer; isAway: boolean }> {
    const id = reference.toLowerCase();
    const all = logs.select(["run", "home"]).orderBy("created", "desc");
    const begun = all.where("run", ">=", id).where("run", "<", `${id}g`).limit(2);
    const query = id === "last" ? all.limit(1) : /^[\da-f]+$/.test(id) ? begun : undefined;
    // What a command ran on this replica is in no database.
    const [{ run, home } = { run: (await local.run(reference)).id, home: reach.home }, other] =
      (await query?.execute()) ?? [];
    if (other) {
      throw new CofferdamError("run", `${shellWord(id)} begins more than one run`, { fix: "Give more of the id." });
    }
    const peer = home === reach.home ? undefined : (await reach.peers()).find((each) => each.home === home);
    return { run, home, peer, isAway: home !== reach.home && !peer };
  }

  /** What needs only the log. */
  const reading =
    <Name extends Method>(name: Name) =>
    async (reference: string, ...rest: unknown[]): Promise<Result<Name>> => {
      const { run, peer, isAway } = await locate(reference);
      if (isAway) await reach.fetchLog(run);
      return on(peer, name, ...([run, ...rest] as Parameters<Operator[Name]>));
    };

  /** What needs the run's work. This replica has none of it, and must not answer that there is none. */
  const working =
    <Name extends "changes" | "diff" | "apply">(name: Name) =>
    async (reference: string, ...rest: unknown[]): Promise<Result<Name>> => {
      const { run, home, isAway } = await locate(reference);
      if (isAway && (await stranded.mayHaveWork(tenant, run))) throw onItsDisk(`the work of run ${run}`, home);
      return reading(name)(run, ...rest);
    };

  /** A log that is still open is a silent replica's, whose run may yet be live. */
  async function fromArchive(homes: string[], all: boolean): Promise<RunSummary[]> {
    const others = logs.select(["run", "summary", "writer"]).where("home", "not in", homes);
    const rows = await (all ? others : others.where("writer", "is not", null)).execute();
    const unapplied = rows.length > 0 ? await stranded.withWork(tenant) : [];
    return rows.map(({ run, summary, writer }) => ({
      ...JSON.parse(summary),
      status: writer ? "live" : unapplied.includes(run) ? "unapplied" : "ended",
    }));
  }

  async function approvals({ run }: { run?: string } = {}): Promise<Result<"approvals">> {
    if (run !== undefined) {
      const found = await locate(run);
      return found.isAway ? { held: [], silent: [] } : on(found.peer, "approvals", { run: found.run });
    }
    const { homes, results } = await onAll("approvals");
    const unheard = (await fromArchive(homes, false)).map(({ id }) => id);
    return {
      held: results.flatMap(({ held }) => held).sort((a, b) => a.asked.localeCompare(b.asked)),
      silent: [...results.flatMap(({ silent }) => silent), ...unheard],
    };
  }

  return {
    async runs({ all = false } = {}) {
      const { homes, results } = await onAll("runs", { all });
      return [...results.flat(), ...(await fromArchive(homes, all))].sort((a, b) => a.started.localeCompare(b.started));
    },
    async run(reference) {
      const { run, isAway } = await locate(reference);
      const summary = await reading("run")(run);
      return isAway && (await stranded.mayHaveWork(tenant, run)) ? { ...summary, status: "unapplied" } : summary;
    },
    events: reading("events"),
    chain: reading("chain"),
    verify: reading("verify"),
    radius: reading("radius"),
    changes: working("changes"),
    diff: working("diff"),
    apply: working("apply"),
    async discard(reference) {
      const { run, peer, isAway } = await locate(reference);
      return isAway ? { run, discarded: await stranded.discard(tenant, run) } : on(peer, "discard", run);
    },
    approvals,
    async answer(reference, answer, options) {
      const { held } = await approvals();
      const id = findId(
        reference,
        held.map(({ id }) => id),
      );
      const found = held.find((one) => one.id === id);
      if (!found) throw notHeld(reference);
      return on((await locate(found.run)).peer, "answer", found.id, answer, options);
    },
    async kill(target, options = {}) {
      checkTarget(target);
      const { run, agent } = target;
      if (run !== undefined) return reach.kill({ run: (await locate(run)).run }, options);
      return (target.tenant ?? tenant) === tenant ? reach.kill({ agent, tenant }, options) : [];
    },
  };
}

/** A replica lists only its own runs, not those whose logs it has fetched. */
export function withoutBorrowed(operator: Operator): Operator {
  return {
    ...operator,
    async runs(options) {
      const runs = await operator.runs(options);
      const borrowed = new Set(borrowedRuns());
      return runs.filter(({ id }) => !borrowed.has(id));
    },
  };
}
