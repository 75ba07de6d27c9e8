/** Every log's copy in the database. An event is there before it is in its file, and so before its action goes out. */
import { sql } from "kysely";
import type { EventInput } from "../../evidence/events.ts";
import { encodeHead, type Head, readHead, signingKey } from "../../evidence/head.ts";
import type { Copy } from "../../evidence/log.ts";
import { extend } from "../../evidence/seize.ts";
import { type Opening, summarize } from "../../sandbox/runs/summaries.ts";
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
  /** The runs whose logs it has taken and has yet to close. */
  closing: Set<string>;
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

/**
 * Takes a log from `writer`, if that still has it, and closes it. What that one writes from then on is refused. `finish`
 * is told the next `seq`, and gives the last events. Without a `run.end` among them, the log verifies as a crash.
 */
export async function closeLog(
  { database, lease, closing }: Member,
  { run, writer }: { run: string; writer: string },
  finish: (remains: string | null, next: number) => Promise<EventInput[]> = async () => [],
): Promise<void> {
  if (closing.has(run)) return;
  const held = (from: Database, by: string) =>
    from.updateTable("logs").where((where) => where.and({ run, writer: by }));
  closing.add(run);
  try {
    const taken = await held(database, writer).set({ writer: lease.id }).returningAll().executeTakeFirst();
    if (!taken) return;
    let head: Head;
    try {
      head = readHead(run, taken.head);
    } catch (error) {
      // To sign a head that was changed would vouch for the change.
      await held(database, lease.id).set({ writer: null }).execute();
      throw error;
    }
    const events = await finish(taken.remains, head.seq + 1);
    const rows = events.map((event) => ({ run, line: extend(head, event), seq: head.seq }));
    if (head.state === "open") head.state = "crashed";
    const signed = encodeHead(head, signingKey());
    await database.transaction().execute(async (transaction) => {
      const closed = { writer: null, seq: head.seq, head: signed, stale: taken.home };
      const { numUpdatedRows } = await held(transaction, lease.id).set(closed).executeTakeFirstOrThrow();
      if (numUpdatedRows > 0n && rows.length > 0) await transaction.insertInto("events").values(rows).execute();
    });
  } finally {
    closing.delete(run);
  }
}
