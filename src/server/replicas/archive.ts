/** Every log's copy in the database. An event is there before it is in its file, and so before its action goes out. */
import { sql } from "kysely";
import type { EventInput } from "../../evidence/events.ts";
import { encodeHead, type Head, readHead, signingKey } from "../../evidence/head.ts";
import type { Copy } from "../../evidence/log.ts";
import { extend } from "../../evidence/seize.ts";
import { type Opening, summarize } from "../../sandbox/summaries.ts";
import type { BlockingConnection } from "../store/blocking.ts";
import type { Database, LogRow } from "../store/tables.ts";
import type { Lease } from "./lease.ts";
import { packRemains } from "./remains.ts";
import type { Derive } from "./secret.ts";

export interface Member {
  database: Database;
  home: string;
  lease: Lease;
  derive: Derive;
}

/** These follow each change of a run's leases, and its pod's start. */
const REMAINS_CHANGE = ["credential", "policy", "run.end"];

/**
 * One statement, which writes nothing once this replica has been taken for dead or another has taken the log. If it is
 * sent twice, the second finds its own head there.
 */
function appending(row: Omit<LogRow, "stale">, replica: string, line: string) {
  const { run, tenant, home, created, writer, seq, head, summary, remains } = row;
  return sql`
    with log as (
      insert into logs (run, tenant, home, created, writer, seq, head, summary, remains)
      select ${run}, ${tenant}, ${home}, ${created}, ${writer}, ${seq}, ${head}, ${summary}, ${remains}
      where exists (select from replicas where id = ${replica})
      on conflict (run) do update set
        writer = excluded.writer, seq = excluded.seq, head = excluded.head,
        summary = case excluded.summary when '' then logs.summary else excluded.summary end,
        remains = case excluded.remains when '' then logs.remains else excluded.remains end
      where (logs.writer = ${replica} and logs.seq = excluded.seq - 1) or logs.head = excluded.head
      returning run, seq
    ), event as (
      insert into events (run, seq, line) select run, seq, ${line} from log on conflict do nothing
    )
    select from log`;
}

export function copyTo(connection: BlockingConnection, member: Member, opened: (run: string) => void): Copy {
  const { database, home, lease, derive } = member;
  const opening: Opening = {};
  const created = Date.now();
  return (event, line, head) => {
    const { run, seq, type, argv, emulated } = event;
    const isNews = seq === 1 || (type === "exec" && !opening.command) || emulated === true;
    if (seq === 1) {
      opening.start = event;
      opened(run);
    }
    if (emulated === true) opening.emulated = true;
    if (type === "exec" && Array.isArray(argv)) opening.command ??= argv.map(String);
    const row = {
      ...{ run, tenant: `${opening.start?.tenant}`, home, created, seq, head },
      writer: type === "run.end" ? null : lease.id,
      // An empty text leaves what is there.
      summary: isNews ? JSON.stringify(summarize(run, undefined, opening)) : "",
      remains: seq === 1 || (REMAINS_CHANGE.includes(type) && !event.decision) ? packRemains(derive, run) : "",
    };
    lease.require();
    if (connection.run(appending(row, lease.id, line).compile(database), lease.deadline) === 0) {
      throw new Error("another replica has taken it over");
    }
  };
}

/** A log that this replica has taken from another. What that one writes from then on is refused. */
export class TakenLog {
  readonly #member: Member;
  readonly #head: Head;
  readonly remains: string | null;

  private constructor(member: Member, head: Head, remains: string | null) {
    this.#member = member;
    this.#head = head;
    this.remains = remains;
  }

  /** Undefined if `writer` no longer has it. */
  static async take(member: Member, run: string, writer: string): Promise<TakenLog | undefined> {
    const { database, lease } = member;
    const taken = await database
      .updateTable("logs")
      .set({ writer: lease.id })
      .where((where) => where.and({ run, writer }))
      .returning(["head", "remains"])
      .executeTakeFirst();
    if (!taken) return undefined;
    try {
      return new TakenLog(member, readHead(run, taken.head), taken.remains);
    } catch (error) {
      // To sign a head that was changed would vouch for the change.
      await database.updateTable("logs").set({ writer: null }).where("run", "=", run).execute();
      throw error;
    }
  }

  /** Ends it with these events. Without a `run.end` among them, it verifies as a crash. */
  async close(events: (first: number) => EventInput[] = () => []): Promise<void> {
    const head = this.#head;
    const { run } = head;
    const rows = events(head.seq + 1).map((event) => ({ run, line: extend(head, event), seq: head.seq }));
    if (head.state === "open") head.state = "crashed";
    const signed = encodeHead(head, signingKey({ create: false }));
    await this.#member.database.transaction().execute(async (transaction) => {
      const { numUpdatedRows } = await transaction
        .updateTable("logs")
        .set({ writer: null, seq: head.seq, head: signed, stale: sql.ref("home") })
        .where((where) => where.and({ run, writer: this.#member.lease.id }))
        .executeTakeFirstOrThrow();
      if (numUpdatedRows > 0n && rows.length > 0) await transaction.insertInto("events").values(rows).execute();
    });
  }
}
