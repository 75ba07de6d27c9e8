/** Sandboxes of another replica, mostly one that is away. Their files are on its disk, so only their records can be touched. */
import { Sandbox } from "../../sandbox/sandbox.ts";
import type { Ending } from "../../sandbox/types.ts";
import { Workspace } from "../../state/workspace/index.ts";
import { ServerError } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import { report } from "../report.ts";
import { asEnded, isDisposedOf, type Lives } from "./lives.ts";
import { leftBy, workOf } from "./storage.ts";
import type { Hosted } from "./types.ts";

export function onItsDisk(what: string, home: string): ServerError {
  const fix = "It is back when that replica is. To give it up, delete it.";
  return new ServerError(503, `${what} is on the disk of the replica ${home}, which is not running\n  ${fix}`, {
    retryAfter: 30,
  });
}

/** Does in its home what the replica that ended it could not. */
export async function takeBack(lives: Lives, found: Hosted): Promise<void> {
  const hosted = { ...found, stranded: undefined, snapshot: null };
  await lives.letGo(found.id);
  if (found.snapshot) await Sandbox.removeSnapshot(found.snapshot).catch(() => {});
  if (found.stranded === "kept") return void (await lives.records.save({ ...hosted, stored: await leftBy(hosted) }));
  if (hosted.run) await Workspace.discard(workOf(hosted.run));
  await lives.giveUpWorkspace(hosted);
}

export class Stranded {
  readonly #lives: Lives;
  #heeded = "";

  constructor(lives: Lives) {
    this.#lives = lives;
  }

  /** Undefined if somebody else has changed it first. */
  async end(hosted: Hosted, ending: Ending, detail?: string, discard?: boolean): Promise<Hosted | undefined> {
    const stranded = (discard ?? isDisposedOf(hosted, ending)) ? "discarded" : "kept";
    const { snapshot } = hosted;
    const ended: Hosted = { ...asEnded(hosted, ending, detail), stranded, snapshot, stored: 0, due: Date.now() };
    if (!(await this.#lives.records.replace(hosted, ended))) return undefined;
    this.#lives.metrics.endings.inc({ tenant: hosted.tenant, ending });
    return ended;
  }

  /** For a kill that names it, whether or not its replica answers. False if it had ended. */
  async kill(caller: Caller, hosted: Hosted): Promise<boolean> {
    caller.require("kill");
    if (hosted.state === "ended") return false;
    if (await this.end(hosted, "killed", `it was killed by ${caller.label}`)) return true;
    return this.kill(caller, await this.#lives.records.get(hosted.tenant, hosted.id));
  }

  /** The sandbox whose latest run this is. One that waited in a pool has none. */
  async #of(tenant: string, run: string): Promise<Hosted | undefined> {
    const { records } = this.#lives;
    const found = await records.findRun(tenant, run).catch((error) => error?.status === 404 || Promise.reject(error));
    const hosted = typeof found === "object" ? await records.get(tenant, found.sandbox) : undefined;
    return hosted?.run === run ? hosted : undefined;
  }

  /** For a run that the kill switch has ended without its replica. */
  async killed(tenant: string, run: string, detail: string): Promise<void> {
    const hosted = await this.#of(tenant, run);
    if (hosted?.owner) await this.end(hosted, "killed", `${detail}. ${whereWorkIs(hosted)}`);
  }

  /** False only where it is certain that the run left no unapplied work. */
  async mayHaveWork(tenant: string, run: string): Promise<boolean> {
    const hosted = await this.#of(tenant, run);
    return hosted !== undefined && mayHaveWork(hosted);
  }

  /** The runs of which that is so. */
  async withWork(tenant: string): Promise<(string | null)[]> {
    return (await this.#lives.records.away({ tenant })).filter(mayHaveWork).map(({ run }) => run);
  }

  /** It counts against no quota from now on, and is deleted if its replica comes back. */
  async discard(tenant: string, run: string): Promise<boolean> {
    const hosted = await this.#of(tenant, run);
    if (!hosted || !mayHaveWork(hosted)) return false;
    const discarded: Hosted = { ...hosted, stranded: "discarded", stored: 0, due: Date.now() };
    if (hosted.state === "ended" && (await this.#lives.records.replace(hosted, discarded))) return true;
    throw onItsDisk(`sandbox ${hosted.id}`, hosted.home);
  }

  /** Every replica does this again and again, so it also mends whatever a dying one wrote last. */
  async reap(alive: string[]): Promise<void> {
    const { records, kills } = this.#lives;
    for (const hosted of await records.away("owned")) {
      if (hosted.state === "starting") await records.forget(hosted);
      else if (hosted.state === "paused") await records.replace(hosted, { ...hosted, owner: null });
      else if (await this.end(hosted, "failed", `its replica died while it ran. ${whereWorkIs(hosted)}`)) {
        report(`sandbox ${hosted.id} died with the replica ${hosted.home}, whose disk has its unapplied work`);
      }
    }
    for (const hosted of await records.away("due")) {
      await this.end(hosted, "timeout", `its time ran out while its replica was away. ${whereWorkIs(hosted)}`);
    }
    // An order may have come before its replica was known to be away.
    const news = [kills.count, ...alive].join();
    for (const hosted of news === this.#heeded || kills.count === 0 ? [] : await records.away("paused")) {
      const killed = kills.against(hosted);
      if (killed) await this.end(hosted, "killed", `${killed}. ${whereWorkIs(hosted)}`);
    }
    this.#heeded = news;
  }
}

const mayHaveWork = ({ state, stranded, stored }: Hosted) =>
  state !== "ended" || (stranded ? stranded === "kept" : stored > 0);

const whereWorkIs = ({ home }: Hosted) =>
  `Its unapplied work is on the disk of the replica ${home}, and is lost unless that comes back`;
