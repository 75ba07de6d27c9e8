/**
 * The kill switch across replicas. An order is stored, so that it reaches one that cannot be called or is not running,
 * and each that runs is called. For one that does not answer, all that can be done from outside is.
 */
import { existsSync } from "node:fs";
import { messageOf } from "../../errors.ts";
import {
  checkTarget,
  type Killed,
  type KillOptions,
  type KillTarget,
  kill,
  orderOf,
} from "../../sandbox/containment/kill.ts";
import { leaveNotice, noticesSize, readNotices } from "../../sandbox/containment/kill-notice.ts";
import { cutEvent, describeOrder, type KillOrder } from "../../sandbox/containment/kill-order.ts";
import type { RunSummary } from "../../sandbox/control/operator.ts";
import { runDirectory } from "../../sandbox/runs/runs.ts";
import type { Fleet } from "../fleet/index.ts";
import { report } from "../report.ts";
import { settle } from "../store/settings.ts";
import { closeLog, type Member } from "./archive.ts";
import { type Hop, type Peer, Silent } from "./hop.ts";
import { removeRemains } from "./remains.ts";

const KILLED = 137;
/** A call may come after the order has been read from the database, and still wants its outcome. */
const REMEMBER_MS = 120_000;

interface Order {
  version: 1;
  target: KillTarget;
  order: KillOrder;
  hosted?: boolean;
  /** The home in which a command has carried it out already. */
  doneIn?: string;
}

const covers = ({ run, agent, tenant }: KillTarget, found: RunSummary) =>
  (run ?? found.id) === found.id && (agent ?? found.agent) === found.agent && (tenant ?? found.tenant) === found.tenant;

export class Orders {
  readonly #member: Member;
  readonly #outcomes = new Map<number, Promise<Killed[]>>();
  #last = 0;
  #notices = { size: 0, count: 0 };

  constructor(member: Member) {
    this.#member = member;
  }

  async #unread(): Promise<(Order & { seq: number })[]> {
    const all = this.#member.database.selectFrom("kills").selectAll().orderBy("seq");
    const rows = await all.where("seq", ">", this.#last).execute();
    // Another look may have been quicker.
    const unread = rows.filter(({ seq }) => seq > this.#last);
    this.#last = unread.at(-1)?.seq ?? this.#last;
    return unread.map(({ seq, details }) => ({ ...JSON.parse(details), seq }));
  }

  /** Before anything runs here: what was ordered while this replica was away still holds for its sleeping sandboxes. */
  async catchUp(): Promise<void> {
    const known = new Set(readNotices().map(({ shared }) => shared));
    for (const { seq, target, order } of await this.#unread()) {
      const { run, agent, tenant } = target;
      if (run === undefined && !known.has(seq)) leaveNotice({ ...order, agent, tenant, shared: seq });
    }
    this.#notices = { size: noticesSize(), count: readNotices().length };
  }

  /** Starts to carry out what is new. Gives the outcome here of the order `wanted`. */
  async heed(wanted?: number): Promise<Killed[]> {
    for (const { seq, target, order, hosted, doneIn } of await this.#unread()) {
      if (doneIn === this.#member.home || (target.run && !existsSync(runDirectory(target.run)))) continue;
      const outcome = kill(target, { hosted, relayed: { ...order, shared: seq } });
      outcome.catch((error) => report("cannot carry out an order to kill", error));
      this.#outcomes.set(seq, outcome);
      setTimeout(() => this.#outcomes.delete(seq), REMEMBER_MS).unref();
    }
    return (wanted && this.#outcomes.get(wanted)) || [];
  }

  #store(order: Omit<Order, "version">): Promise<number> {
    return this.#member.database.transaction().execute(async (transaction) => {
      const seq = Number(await settle(transaction, "kills", "0")) + 1;
      await transaction
        .updateTable("settings")
        .set({ value: `${seq}` })
        .where("name", "=", "kills")
        .execute();
      await transaction
        .insertInto("kills")
        .values({ seq, details: JSON.stringify({ version: 1, ...order }) })
        .execute();
      return seq;
    });
  }

  /** Passes on what `cofferdam kill` has done in this state directory. */
  async relay(): Promise<void> {
    const size = noticesSize();
    if (size === this.#notices.size) return;
    for (const { agent, tenant, shared, by, reason, time } of readNotices().slice(this.#notices.count)) {
      const target = (agent ?? tenant) === undefined ? { all: true } : { agent, tenant };
      if (shared === undefined) await this.#store({ target, order: { by, reason, time }, doneIn: this.#member.home });
      this.#notices.count++;
    }
    this.#notices.size = size;
  }

  /** `target.run` is a whole id. */
  async give(target: KillTarget, options: KillOptions, parts: { hop: Hop; fleet: Fleet; peers(): Promise<Peer[]> }) {
    checkTarget(target);
    const order = orderOf(options);
    const seq = await this.#store({ target, order, hosted: options.hosted });
    const answered = [this.#member.lease.id];
    const call = async (peer: Peer) => {
      try {
        const killed = await parts.hop.call<Killed[]>(peer, "heed", seq);
        answered.push(peer.id);
        return killed;
      } catch (error) {
        if (!(error instanceof Silent)) report(`the replica ${peer.home} did not carry out an order to kill`, error);
        return [];
      }
    };
    const killed = await Promise.all([this.heed(seq), parts.peers().then((peers) => Promise.all(peers.map(call)))]);
    const open = this.#member.database.selectFrom("logs").select(["run", "writer", "summary"]);
    const left = await open.where("writer", "is not", null).where("writer", "not in", answered).execute();
    const forced = left.map(async ({ run, writer, summary }): Promise<Killed[]> => {
      const { status, command, ...info }: RunSummary = JSON.parse(summary);
      if (!covers(target, { ...info, status })) return [];
      const problems = await this.#force(run, `${writer}`, order).catch((error) => [messageOf(error)]);
      if (!problems) return [];
      await parts.fleet.stranded.killed(`${info.tenant}`, run, describeOrder(order));
      return [{ ...info, forced: true, problems }];
    });
    return [...killed.flat(2), ...(await Promise.all(forced)).flat()];
  }

  /** Once its log is taken, the run is allowed nothing more. Undefined if it has ended meanwhile. */
  async #force(run: string, writer: string, order: KillOrder): Promise<string[] | undefined> {
    let problems: string[] | undefined;
    await closeLog(this.#member, { run, writer }, async (remains, parent) => {
      const { revoking, destroying } = await removeRemains(this.#member.derive, run, remains);
      const reason = `${describeOrder(order)}. Its replica did not answer`;
      problems = [...revoking, ...destroying];
      return [
        { ...cutEvent(order), forced: true },
        { type: "kill", parent, action: revoking.length > 0 ? "revoke-failed" : "revoke", reason: revoking[0] },
        { type: "run.end", parent, ending: "killed", reason, exitCode: KILLED },
      ];
    });
    return problems;
  }
}
