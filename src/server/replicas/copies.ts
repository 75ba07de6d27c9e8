/** Brings logs from the database into this state directory, where whatever reads a log finds them. */
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { headPath, logPath, readHead } from "../../evidence/head.ts";
import { verifyLog } from "../../evidence/verify.ts";
import { removeRun } from "../../sandbox/runs/retention.ts";
import { claims, runIds } from "../../sandbox/runs/runs.ts";
import { Turns } from "../fleet/queue.ts";
import { serverDirectory } from "../store/sqlite.ts";
import type { Member } from "./archive.ts";

const LINES_AT_ONCE = 2000;
const KEEP_MS = 600_000;

/** A file here for each log that is another replica's, touched at each use. */
const borrowed = () => join(serverDirectory(), "borrowed");
export const borrowedRuns = () => (existsSync(borrowed()) ? readdirSync(borrowed()) : []);

/** Whether the file here is to be kept: it may also have what `cofferdam kill` wrote, and the copy may have been changed. */
function holdsAll(run: string, copied: string): boolean {
  const { intact, status } = verifyLog(run);
  try {
    const { hash } = readHead(run, copied);
    return intact && status !== "open" && verifyLog(run, hash).intact;
  } catch {
    return intact;
  }
}

export class Copies {
  readonly #member: Member;
  readonly #turns = new Turns();
  /** A log that was never seen here has not been pruned: this disk may be from an older backup. */
  readonly #seen = new Set(runIds());

  constructor(member: Member) {
    this.#member = member;
  }

  expect(run: string): void {
    this.#seen.add(run);
  }

  /** It writes what the database has, and leaves it to `log verify` to say whether that is what was signed. */
  async #write(run: string): Promise<void> {
    const { database } = this.#member;
    const log = await database.selectFrom("logs").select("head").where("run", "=", run).executeTakeFirst();
    const isThere = existsSync(logPath(run)) && existsSync(headPath(run));
    if (!log || (isThere && readFileSync(headPath(run), "utf8") === log.head)) return;
    const draft = `${logPath(run)}.fetched`;
    for (const path of [draft, headPath(run)]) mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    writeFileSync(draft, "", { mode: 0o600 });
    const lines = database.selectFrom("events").select(["seq", "line"]).where("run", "=", run).orderBy("seq");
    for (let after: number | undefined = -1; after !== undefined; ) {
      const rows: { seq: number; line: string }[] = await lines.where("seq", ">", after).limit(LINES_AT_ONCE).execute();
      writeFileSync(draft, rows.map(({ line }) => line).join(""), { flag: "a" });
      after = rows[LINES_AT_ONCE - 1]?.seq;
    }
    renameSync(draft, logPath(run));
    writeFileSync(draft, log.head, { mode: 0o600 });
    renameSync(draft, headPath(run));
  }

  /** For a run of another home. */
  borrow(run: string): Promise<void> {
    return this.#turns.take(run, () => {
      mkdirSync(borrowed(), { recursive: true, mode: 0o700 });
      writeFileSync(join(borrowed(), run), "");
      return this.#write(run);
    });
  }

  /** Replaces the files of this home's logs that were closed elsewhere. Gives those that still have a claim here. */
  async refresh(): Promise<string[]> {
    const { database, home } = this.#member;
    const stale = await database.selectFrom("logs").select(["run", "head"]).where("stale", "=", home).execute();
    const running = new Set(
      stale.length > 0 ? claims().flatMap(({ id, phase }) => (phase === "running" ? id : [])) : [],
    );
    for (const { run, head } of stale.filter((log) => !running.has(log.run))) {
      if (!holdsAll(run, head)) await this.#write(run);
      await database.updateTable("logs").set({ stale: null }).where("run", "=", run).execute();
    }
    return stale.map(({ run }) => run).filter((run) => running.has(run));
  }

  /** Drops what was borrowed and is no longer read, and the database's copy of each log that was pruned here. */
  async tidy(): Promise<void> {
    const { database, home } = this.#member;
    for (const run of borrowedRuns()) {
      await this.#turns.take(run, async () => {
        if (Date.now() - statSync(join(borrowed(), run)).mtimeMs < KEEP_MS) return;
        await removeRun(run);
        rmSync(join(borrowed(), run));
      });
    }
    const kept = new Set(runIds());
    const own = database.deleteFrom("logs").where("home", "=", home).where("remains", "is", null);
    for (const run of [...this.#seen].filter((each) => !kept.has(each))) {
      await own.where("run", "=", run).execute();
      this.#seen.delete(run);
    }
  }
}
