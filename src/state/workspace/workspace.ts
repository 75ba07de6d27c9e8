import { existsSync, mkdirSync, readdirSync } from "node:fs";
import { join, relative } from "node:path";
import { isDiskFull, messageOf } from "../../errors.ts";
import type { GuestSetup } from "../../policy/ports.ts";
import { announce, journalOf, recoverApplies, removeWork, settleJournal } from "./apply/recovery.ts";
import type { ShownChange } from "./apply/shown.ts";
import { ifPresent } from "./files.ts";
import { withLock } from "./helper.ts";
import type { Review } from "./review/review.ts";
import type { Pack } from "./saved.ts";
import { admitWorkspace, realOf } from "./start/places.ts";
import { type Start, start } from "./start/start.ts";
import { hasState, readState, type State, upperOf, writeState } from "./state.ts";
import type {
  ApplyOptions,
  ApplyResult,
  Change,
  DiffOptions,
  Patch,
  Root,
  WorkspaceOptions,
  WorkspaceSummary,
} from "./types.ts";

/** A run's copy-on-write view of a host directory. Any process may open it, while the run is live or afterwards. */
export class Workspace {
  /** The host directory, with symlinks resolved. */
  readonly path: string;
  /** Where it appears: at `path`, unless it is a server's. */
  readonly inside: string;
  /** Likely secrets that are hidden or blanked, relative to `path`. */
  readonly hidden: string[];
  readonly roots: Root[];
  readonly setup: GuestSetup;
  /** What the user should be told about this workspace. */
  readonly notes: string[];
  readonly #directory: string;
  readonly #start: Start | undefined;

  private constructor(directory: string, state: State, started?: Start) {
    this.#directory = directory;
    this.#start = started;
    this.path = state.path;
    this.inside = started?.roots[0]?.path ?? state.path;
    this.hidden = state.hidden.map((path) => relative(state.path, path));
    this.roots = started?.roots ?? [];
    this.setup = started?.setup ?? { env: {}, files: {} };
    this.notes = started?.notes ?? [];
  }

  static async create(options: WorkspaceOptions): Promise<Workspace> {
    const path = options.inside ? realOf(options.path) : admitWorkspace(options.path);
    const directory = realOf(options.directory);
    mkdirSync(directory, { recursive: true, mode: 0o700 });
    try {
      const started = await start({ ...options, path, directory });
      return new Workspace(directory, started.state, started);
    } catch (error) {
      await removeWork(directory);
      throw error;
    }
  }

  static open(directory: string): Workspace {
    return new Workspace(realOf(directory), readState(directory));
  }

  /** False once everything has been applied or discarded, and for a run that changed nothing. */
  static exists(directory: string): boolean {
    return hasState(directory);
  }

  static async discard(directory: string): Promise<void> {
    if (!existsSync(directory)) return;
    await withLock(directory, async () => {
      const real = realOf(directory);
      await settleJournal(real);
      try {
        announce(real);
      } catch {
        // This is how a full disk is emptied, so it needs no room.
      }
      await removeWork(real);
    });
  }

  /** Call once the sandbox is up, before the workload starts. It keeps the bases that later merges need. */
  async watch(): Promise<void> {
    if (!this.#start) return;
    const { state, walk } = this.#start;
    const { from } = state;
    await walk.copy(state.hidden);
    if (!from) return;
    // The work changes hands in one step, as the earlier run's state goes.
    writeState(this.#directory, state, true);
    await Workspace.discard(from);
  }

  /** What the sandbox changed and nobody has applied: all of it, or what lies at `paths`. */
  async changes(paths: string[] = []): Promise<Change[]> {
    const { select } = await import("./apply/select.ts");
    return (await this.review(async (review) => select(review, paths).map((item) => item.change))) ?? [];
  }

  /** A patch for `git apply`, of all changes or those at `paths`. It holds no character that acts on a terminal. */
  async diff(paths: string[] = []): Promise<string> {
    return (await this.patch(paths, {})).parts.join("");
  }

  /** As `diff`, file by file, and with the changes that a patch does not show. */
  async patch(paths: string[], options: DiffOptions): Promise<Patch> {
    const { makePatch } = await import("./review/patch.ts");
    return (await this.review((review) => makePatch(review, paths, options))) ?? { changes: [], parts: [] };
  }

  /** As `patch`, change by change, each with the stamp that `apply` takes as `shown`. */
  async show(paths: string[], options: DiffOptions): Promise<ShownChange[]> {
    const { show } = await import("./review/patch.ts");
    return (await this.review((review) => show(review, paths, options))) ?? [];
  }

  /** Writes all changes, or those at `paths`, to the host: wholly or not at all. */
  async apply(paths: string[] = [], options: ApplyOptions = {}): Promise<ApplyResult> {
    const { apply } = await import("./apply/apply.ts");
    // Another run's apply to this workspace may have been cut off. Every command reports one that cannot be undone.
    await recoverApplies().catch(() => {});
    const result = await this.review(async (review) => {
      const outcome = await apply(review, paths, options);
      if (review.state.ended && outcome.applied.length === review.changes.length) await removeWork(this.#directory);
      return outcome;
    });
    return result ?? { applied: [], merged: [], kept: [], beside: [], leftOut: [], flagged: [] };
  }

  /** Hands `pack` the unapplied work and its bases. The sandbox must be stopped. */
  async save(pack: Pack): Promise<void> {
    const { save } = await import("./saved.ts");
    await this.review((review) => save(review, pack));
  }

  /** Makes what `save` gave, unpacked into `directory`, fit to be another workspace's `from`. */
  static async adopt(directory: string): Promise<void> {
    (await import("./saved.ts")).adopt(realOf(directory));
  }

  /** Deletes the unapplied work. The sandbox must have ended. */
  async discard(): Promise<void> {
    await this.#start?.walk.stop();
    await Workspace.discard(this.#directory);
  }

  /** Call once the overlays are unmounted. It keeps what is unapplied, and nothing if there is none. */
  async finish(): Promise<WorkspaceSummary> {
    await this.#start?.walk.stop();
    if (!hasState(this.#directory) || this.#isUntouched(readState(this.#directory))) {
      await removeWork(this.#directory);
      return { changes: [] };
    }
    try {
      const changes = await this.review(async (review) => {
        await (review.changes.length > 0 ? review.freeze() : removeWork(this.#directory));
        return review.changes;
      });
      return { changes: changes ?? [] };
    } catch (error) {
      // That passes, and the work can be continued only once this has been done.
      if (isDiskFull(error)) throw error;
      return { changes: [], problem: messageOf(error) };
    }
  }

  #isUntouched(state: State): boolean {
    // A continued run that never started has only what the earlier one still holds.
    if (state.from && hasState(state.from)) return true;
    if (state.ended || state.applied.length > 0 || state.deleted?.length || existsSync(journalOf(this.#directory)))
      return false;
    return state.roots.every((_, n) => !ifPresent(() => readdirSync(upperOf(this.#directory, n)))?.length);
  }

  /** @internal Holds the lock while `action` reads the unapplied work. Undefined if there is none. */
  async review<T>(action: (review: Review) => Promise<T>): Promise<T | undefined> {
    const { Review } = await import("./review/review.ts");
    if (!hasState(this.#directory)) return undefined;
    if (existsSync(join(this.#directory, "refresh")))
      await (await import("./transfer/refresh.ts")).refresh(this.#directory);
    return withLock(this.#directory, async () => {
      await settleJournal(this.#directory);
      return hasState(this.#directory) ? action(await Review.of(this.#directory)) : undefined;
    });
  }
}
