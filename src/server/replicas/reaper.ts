/** Cleans up after replicas that have died. Every replica does, and each step is safe to repeat. */
import { messageOf } from "../../errors.ts";
import { claims } from "../../sandbox/runs/runs.ts";
import type { Fleet } from "../fleet/index.ts";
import { report } from "../report.ts";
import { NOW } from "../store/postgres.ts";
import { closeLog, type Member } from "./archive.ts";
import { removeRemains } from "./remains.ts";

/** For a provider that is down. */
const RETRY_MS = 30_000;
const REMOVE_AT_ONCE = 16;

export class Reaper {
  readonly #member: Member;
  /** By run: when its remains may be tried again. */
  readonly #tried = new Map<string, number>();
  #removing = 0;

  constructor(member: Member) {
    this.#member = member;
  }

  #open() {
    const logs = this.#member.database.selectFrom("logs").select(["run", "writer"]);
    return logs.where("writer", "is not", null).$narrowType<{ writer: string }>();
  }

  async #seal(logs: { run: string; writer: string }[]): Promise<void> {
    for (const log of logs) {
      await closeLog(this.#member, log).catch((error) => {
        report(`the log of run ${log.run} is left as it is: ${messageOf(error)}`);
      });
    }
  }

  /** Signs the logs of the dead as they stand. */
  async sealLogs(): Promise<void> {
    const alive = this.#member.database.selectFrom("replicas").select("id");
    await this.#seal(await this.#open().where("writer", "not in", alive).execute());
  }

  /** And those that this replica left open: the run's log had failed, or the database did as it was closed. */
  async sealOwn(): Promise<void> {
    const own = await this.#open().where("writer", "=", this.#member.lease.id).execute();
    const claimed = new Set(claims().map(({ id }) => id));
    await this.#seal(own.filter(({ run }) => !claimed.has(run)));
  }

  async #remove(run: string, packed: string | null): Promise<void> {
    const { database, derive } = this.#member;
    const problems = Object.values(await removeRemains(derive, run, packed)).flat();
    if (problems.length > 0) return report(`cleaning up after run ${run} will be tried again`, problems.join("\n"));
    await database.updateTable("logs").set({ remains: null }).where("run", "=", run).execute();
    this.#tried.delete(run);
  }

  /** Of every run that is over. It waits for none of them. */
  async #removeRemains(): Promise<void> {
    const { database } = this.#member;
    const left = await database
      .selectFrom("logs")
      .select(["run", "remains"])
      .where("remains", "is not", null)
      .where("writer", "is", null)
      .execute();
    const next = () => {
      const found = left.pop();
      if (!found) return;
      if ((this.#tried.get(found.run) ?? 0) > performance.now()) return void queueMicrotask(next);
      this.#tried.set(found.run, performance.now() + RETRY_MS);
      this.#removing++;
      void this.#remove(found.run, found.remains)
        .catch((error) => report(`cannot clean up after run ${found.run}`, error))
        .then(() => {
          this.#removing--;
          next();
        });
    };
    for (let free = REMOVE_AT_ONCE - this.#removing; free > 0; free--) next();
  }

  async reap(fleet: Fleet): Promise<void> {
    const { database } = this.#member;
    const dead = database.deleteFrom("replicas").where("expires", "<", NOW).returning("home");
    for (const { home } of await dead.execute()) report(`the replica ${home} has let its lease run out, and is reaped`);
    await this.sealLogs();
    await this.#removeRemains();
    const alive = await database.selectFrom("replicas").select("id").orderBy("id").execute();
    await fleet.stranded.reap(alive.map(({ id }) => id));
  }
}
