/** A sandbox's contexts. Their list is stored with the sandbox, so it outlasts a pause and goes along with a fork. */
import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import { Allowance, type Source } from "../allowance.ts";
import { environmentOf } from "../e2b/target.ts";
import { ServerError } from "../errors.ts";
import type { Entered } from "../fleet/types.ts";
import { type Cell, CodeContext, type ContextInfo, type Place } from "./context.ts";
import { isLanguage, type Language } from "./languages.ts";

const MOST_CONTEXTS = 64;
const MOST_BYTES = { cells: 64 * 1024 ** 2, results: 64 * 1024 ** 2 };
/** However short a cell is, it counts as this much. */
const LEAST_CELL = 64 * 1024;
/** These are listed before their first use, as on E2B. */
const ALWAYS_LISTED: Language[] = ["python", "javascript"];

/** Stores the list of the contexts that clients created. */
export type Save = (created: ContextInfo[]) => Promise<unknown>;

export class Contexts {
  static readonly #ofRun = new WeakMap<Sandbox, Contexts>();
  readonly #place: Place;
  readonly #home: string;
  readonly #created: Map<string, ContextInfo>;
  readonly #open = new Map<string, CodeContext>();
  readonly #cells: Allowance;

  static of(entered: Entered, share: Source): Contexts {
    const contexts = Contexts.#ofRun.get(entered.box) ?? new Contexts(entered, share);
    Contexts.#ofRun.set(entered.box, contexts);
    return contexts;
  }

  private constructor({ box, hosted }: Entered, share: Source) {
    this.#cells = new Allowance(MOST_BYTES.cells, share);
    const results = new Allowance(MOST_BYTES.results, share);
    this.#place = { box, env: environmentOf(hosted, box), memory: hosted.limits.memory, results, share };
    this.#home = hosted.inside;
    this.#created = new Map(((hosted.data.contexts ?? []) as ContextInfo[]).map((info) => [info.id, info]));
  }

  /** Each language has a context of its own, whose id is its name. */
  #infoOf(id: string): ContextInfo {
    const info = isLanguage(id) ? { id, language: id, cwd: this.#home } : this.#created.get(id);
    if (info) return info;
    throw new ServerError(404, `the context ${JSON.stringify(id.slice(0, 100))} was not found`);
  }

  list(): ContextInfo[] {
    const standing = new Set([...ALWAYS_LISTED, ...[...this.#open.keys()].filter(isLanguage)]);
    return [...standing, ...this.#created.keys()].map((id) => this.#infoOf(id));
  }

  get(id: string): CodeContext {
    const context = this.#open.get(id) ?? new CodeContext(this.#infoOf(id), this.#place);
    this.#open.set(id, context);
    return context;
  }

  /** A cell is in memory until its turn has passed, even if its client has left. @throws ServerError 429 */
  async holding(cell: Cell, run: () => Promise<void>): Promise<void> {
    const size = Math.max(LEAST_CELL, cell.code.length + JSON.stringify(cell.env).length);
    if (!this.#cells.take(size)) {
      throw new ServerError(
        429,
        "too much code waits to run in this sandbox or tenant; let some finish, or restart its context",
      );
    }
    await run().finally(() => this.#cells.giveBack(size));
  }

  async create(language: Language, cwd: string, save: Save, signal: AbortSignal): Promise<ContextInfo> {
    if (this.#created.size >= MOST_CONTEXTS) {
      throw new ServerError(409, `a sandbox can have ${MOST_CONTEXTS} contexts; remove one first`);
    }
    const info = { id: randomUUID(), language, cwd: posix.resolve(this.#home, cwd) };
    this.#created.set(info.id, info);
    try {
      await this.get(info.id).start(signal);
      await save([...this.#created.values()]);
      return info;
    } catch (error) {
      await this.remove(info.id, save).catch(() => {});
      throw error;
    }
  }

  async remove(id: string, save: Save): Promise<void> {
    const context = this.get(id);
    this.#open.delete(id);
    const wasCreated = this.#created.delete(id);
    await context.stop("removed");
    if (wasCreated) await save([...this.#created.values()]);
  }
}
