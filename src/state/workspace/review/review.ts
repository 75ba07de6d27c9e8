/** A run's unapplied work at one moment, with what `apply` would do about each part. */
import { readdirSync, rmSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { isWithin } from "../../../paths.ts";
import { Baseline, MERGE_LIMIT } from "../baseline.ts";
import { Contents } from "../contents.ts";
import { breathe, statOf } from "../files.ts";
import { findGitChanges, type GitChanges, gitDirectoryOf, OBJECT } from "../git/directories.ts";
import { removeTree } from "../helper.ts";
import { byPath } from "../lineage.ts";
import { ABSENT, type Delta, readState, type State, type Version, writeState } from "../state.ts";
import type { Change, LeftOut } from "../types.ts";
import { findDeltas, type Session } from "./deltas.ts";
import { heldRule } from "./held.ts";
import { type IgnoreRule, ignoreRule } from "./ignored.ts";

const FILE_LIMIT = 16 * 2 ** 30;
/** How much of the host's side is kept when a run ends. Past it, a later edit on the host is a conflict, not a merge. */
const KEPT_BYTES = 256 << 20;
const KEPT_DELETIONS = 2000;

export interface Item {
  path: string;
  change: Change;
  /** Set for a path in the working tree. */
  delta?: Delta;
  /** Set for a change that is applied with the rest of its git directory. */
  git?: GitChanges;
  /** The topmost held path, and the topmost ignored one, at or above it. */
  heldAt?: string;
  ignoredAt?: string;
}

const isEntry = ({ type }: Version) => type !== "absent" && type !== "directory";

function describe({ base, next }: Delta): Pick<Change, "status" | "type"> {
  const isDeleted = next.type === "absent" || (next.type === "directory" && isEntry(base));
  const { type } = isDeleted ? base : next;
  return {
    status: isDeleted ? "deleted" : isEntry(base) ? "modified" : "added",
    type: type === "lost" || type === "absent" ? "file" : type,
  };
}

export class Review implements Session {
  readonly directory: string;
  readonly state: State;
  readonly contents: Contents;
  readonly baseline: Baseline;
  readonly held: ReturnType<typeof heldRule>;
  deltas = new Map<string, Delta>();
  readonly items: Item[] = [];
  readonly gits: GitChanges[] = [];
  /** Directories that come and go with what they hold, and are not listed. */
  readonly implied: Delta[] = [];

  private constructor(directory: string) {
    this.directory = directory;
    this.state = readState(directory);
    this.contents = new Contents(directory);
    this.baseline = new Baseline(directory, this.state, this.contents);
    this.held = heldRule(this.state, this.#exists);
  }

  /** The caller holds the directory's lock. */
  static async of(directory: string): Promise<Review> {
    const review = new Review(directory);
    await review.#sort(await findDeltas(review));
    return review;
  }

  get changes(): Change[] {
    return this.items.map((item) => item.change);
  }

  /** Records the ended sandbox's side, and the host's side of the same paths, since the host moves on. */
  async freeze(): Promise<void> {
    if (this.state.ended) return;
    writeState(this.directory, await this.asEnded());
    rmSync(join(this.directory, "early"), { force: true });
    this.sweep();
    const layers = readdirSync(this.directory).filter((name) => /^(mask|work)-/.test(name));
    await Promise.all(layers.map((name) => removeTree(join(this.directory, name))));
  }

  /** The state as it would be if the sandbox ended now. It is not written. */
  async asEnded(): Promise<State> {
    const ended: Record<string, Version> = {};
    let [bytes, deletions] = [KEPT_BYTES, KEPT_DELETIONS];
    const ignored = new Set(this.items.filter((item) => item.ignoredAt).map((item) => item.path));
    for (const { path, base, next } of this.deltas.values()) {
      ended[path] = next.type === "file" && next.changed ? ((await this.contents.keep(next)) ?? ABSENT) : next;
      const size = base.type === "file" ? base.size : 0;
      const isWanted = !ignored.has(path) && !OBJECT.test(path) && (next.type !== "absent" || deletions-- > 0);
      if (!isWanted || size > (path.endsWith("/index") ? bytes : Math.min(bytes, MERGE_LIMIT))) continue;
      bytes -= size;
      await this.baseline.pin(path, base, true);
    }
    return Object.assign(this.state, { ended });
  }

  /** Deletes the kept copies that the state no longer names. */
  sweep(): void {
    const versions = [...Object.values(this.state.bases), ...Object.values(this.state.ended ?? {})];
    const named = new Set(versions.map((version) => version.type === "file" && version.source));
    const kept = join(this.directory, "kept");
    for (const name of readdirSync(kept)) if (!named.has(join(kept, name))) rmSync(join(kept, name));
  }

  /** On either side. */
  readonly #exists = (path: string): boolean => this.deltas.has(path) || statOf(path) !== undefined;

  async #sort(deltas: Delta[]): Promise<void> {
    this.deltas = new Map(deltas.map((delta) => [delta.path, delta]));
    const groups = new Map<string | undefined, Delta[]>();
    for (const delta of deltas) {
      const directory = gitDirectoryOf(this.state, delta.path, this.#exists);
      if (!groups.get(directory)?.push(delta)) groups.set(directory, [delta]);
    }
    for (const [directory, group] of groups)
      if (directory) this.gits.push(await findGitChanges(this, directory, group));
    if (!this.state.ended && this.gits.some((git) => git.sources.length > 0)) await this.#addLateObjects();
    const tree = groups.get(undefined) ?? [];
    const staged = this.gits.map(
      ({ directory, index }) => [directory, [...(index?.next.values() ?? [])].flat()] as const,
    );
    const ignored = await ignoreRule(this, tree, new Map(staged));
    for (const git of this.gits) this.#addGit(git, ignored);
    await this.#addTree(tree, ignored);
    this.items.sort(byPath);
  }

  /** A live sandbox may have committed since the scan. Git writes objects before refs, so a second scan has them all. */
  async #addLateObjects(): Promise<void> {
    for (const delta of await findDeltas(this, (path) => OBJECT.test(path) && !this.deltas.has(path))) {
      if (delta.base.type !== "absent" || delta.next.type !== "file") continue;
      const directory = gitDirectoryOf(this.state, delta.path, this.#exists);
      const git = this.gits.find((known) => known.directory === directory && known.sources.length > 0);
      if (git && /^(objects|lfs)\//.test(relative(git.directory, delta.path))) git.files.push(delta);
    }
  }

  #add(item: Item, obstacle: LeftOut | undefined): void {
    const leftOut = obstacle ?? (item.ignoredAt ? "ignored" : item.heldAt && "held");
    if (leftOut) item.change.leftOut = leftOut;
    if (leftOut === "ignored") item.change.under = item.ignoredAt?.slice(this.state.path.length + 1);
    this.items.push(item);
  }

  #addGit(git: GitChanges, ignored: IgnoreRule): void {
    // A repository that was cloned into a held or ignored directory shares that one's fate.
    const isNew = isWithin(git.directory, this.state.path) && !statOf(git.directory);
    const place = isNew ? { heldAt: this.held(git.directory), ignoredAt: ignored(dirname(git.directory), true) } : {};
    const add = (path: string, what: Pick<Change, "status" | "type">, obstacle?: LeftOut) => {
      const change: Change = { path: relative(this.state.path, path), ...what, git: true };
      this.#add({ path, change, git: obstacle ? undefined : git, ...place }, obstacle);
    };
    for (const delta of [...git.files, ...git.logs]) add(delta.path, describe(delta));
    for (const delta of git.leftOut) add(delta.path, describe(delta), "git");
    for (const { name, base, next } of git.refs) {
      add(join(git.directory, name), { status: !next ? "deleted" : base ? "modified" : "added", type: "file" });
    }
    if (git.index) add(join(git.directory, "index"), { status: "modified", type: "file" });
  }

  async #addTree(deltas: Delta[], ignored: IgnoreRule): Promise<void> {
    const parents = new Set([...this.deltas.keys()].map(dirname));
    for (const delta of deltas) {
      await breathe();
      const { path, base, next } = delta;
      if (parents.has(path) && !isEntry(base) && !isEntry(next)) {
        this.implied.push(delta);
        continue;
      }
      const change: Change = { path: path.slice(this.state.path.length + 1), ...describe(delta) };
      const heldAt = this.held(path, next.type === "symlink");
      const ignoredAt = ignored(path, change.type === "directory");
      this.#add({ path, change, delta, heldAt, ignoredAt }, this.#obstacle(delta));
    }
  }

  #obstacle({ path, base, next, inUse }: Delta): LeftOut | undefined {
    if (this.baseline.isHidden(path)) return "hidden";
    if (base.type === "special" || next.type === "special") return "unsupported";
    if (next.type === "file" && next.size > FILE_LIMIT) return "unsupported";
    return inUse && "in-use";
  }
}
