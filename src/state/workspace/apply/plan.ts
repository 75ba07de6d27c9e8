/** Decides what `apply` will do to the host, and finds every conflict, before anything is written. */
import type { BigIntStats } from "node:fs";
import { dirname, join } from "node:path";
import { isWithin } from "../../../paths.ts";
import { MERGE_LIMIT } from "../baseline.ts";
import { hostVersion, modeAfter } from "../contents.ts";
import { namesIn, statOf } from "../files.ts";
import { lineage } from "../lineage.ts";
import type { Session } from "../review/deltas.ts";
import { merge } from "../review/lines.ts";
import type { Delta, FileVersion, Version } from "../state.ts";
import type { Conflict } from "../types.ts";

/** Without a `mode`, a file keeps the one that it has on the host. `time` is in seconds. */
export type Content = ({ file: FileVersion } | { data: Buffer } | { target: string }) & {
  mode?: number;
  time?: number;
};

function contentOf(version: Version): Content | undefined {
  if (version.type === "file") return { file: version };
  return version.type === "symlink" ? { target: version.target } : undefined;
}

function reasonFor({ base, next }: Delta, host: Version): string {
  if (base.type === "absent" || base.type === "directory") return "both sides created it";
  if (host.type === "absent") return "the host deleted it, and the sandbox changed it";
  if (next.type === "absent") return "the host changed it, and the sandbox deleted it";
  return "both sides changed it";
}

export class Plan {
  readonly puts = new Map<string, Content>();
  readonly removals = new Set<string>();
  /** To make, with their modes. */
  readonly directories = new Map<string, number>();
  /** Directories to remove if they are empty by then. */
  readonly prunings = new Set<string>();
  /** What the host held at each path that a decision rests on. */
  readonly seen = new Map<string, BigIntStats | undefined>();
  readonly conflicts: Conflict[] = [];
  /** Some conflict is one that keeping both versions does not settle. */
  blocked = false;
  readonly merged: string[] = [];
  /** Conflicts that were settled for the host's version. */
  readonly kept = new Set<string>();
  readonly beside: string[] = [];
  readonly #session: Session;
  readonly #keepBoth: boolean;

  constructor(session: Session, keepBoth: boolean) {
    this.#session = session;
    this.#keepBoth = keepBoth;
  }

  /** Call before reading the host's file. If that changes before it is replaced, the whole apply is undone. */
  rely(path: string): BigIntStats | undefined {
    if (!this.seen.has(path)) this.seen.set(path, statOf(path));
    return this.seen.get(path);
  }

  put(path: string, content: Content): void {
    this.rely(path);
    this.puts.set(path, content);
  }

  remove(path: string): void {
    if (this.rely(path)) this.removals.add(path);
  }

  makeDirectory(path: string, mode: number): void {
    if (!this.rely(path)?.isDirectory()) this.directories.set(path, mode);
  }

  touches(path: string): boolean {
    return this.puts.has(path) || this.removals.has(path);
  }

  /** `theirs` is the sandbox's version, if it has one. */
  conflict(path: string, reason: string, theirs?: Content): void {
    if (this.#keepBoth) this.kept.add(path);
    else this.conflicts.push({ path, reason });
    if (!this.#keepBoth || !theirs) return;
    let free = `${path}.sandbox`;
    for (let n = 2; statOf(free) || this.puts.has(free); n++) free = `${path}.sandbox-${n}`;
    this.put(free, theirs);
    this.beside.push(free);
  }

  block(path: string, reason: string): void {
    this.blocked = true;
    this.conflicts.push({ path, reason });
  }

  /** Plans one change, by comparing the host's version with the base. */
  async take(delta: Delta, mayMerge: boolean): Promise<void> {
    const { path, base, next } = delta;
    const { contents } = this.#session;
    const host = hostVersion(path, this.rely(path));
    const content = contentOf(next);
    if (host.type === "file" && next.type === "file") return this.#takeFile(delta, host, next, mayMerge);
    if (await contents.same(host, next)) return;
    const isGone = host.type === "absent" && (base.type === "directory" || next.type === "directory");
    if (!isGone && !(await contents.same(host, base))) return this.conflict(path, reasonFor(delta, host), content);
    if (content) return this.put(path, content);
    if (host.type === "directory") this.prunings.add(path);
    else this.remove(path);
    if (next.type === "directory") this.makeDirectory(path, next.mode);
  }

  /** Adds the directories that the writes need, and checks that nothing of the host's stands in their way. */
  complete(modeOf: (directory: string) => number): void {
    const { roots } = this.#session.state;
    for (const [path, content] of [...this.puts]) {
      if (!this.rely(path)?.isDirectory() || this.#empties(path)) continue;
      this.puts.delete(path);
      this.conflict(path, "the host has a directory there, with files that would be lost", content);
    }
    const checked = new Set<string>();
    for (const path of [...this.puts.keys(), ...this.directories.keys()]) {
      const root = roots.find((candidate) => isWithin(path, candidate.path))?.path;
      if (!root || !statOf(root)?.isDirectory()) {
        this.block(root ?? path, "it is no longer a directory of the workspace");
        return;
      }
      for (const above of [...(this.directories.has(path) ? [path] : []), ...lineage(dirname(path), root)]) {
        if (checked.has(above)) break;
        checked.add(above);
        this.prunings.delete(above);
        const status = this.rely(above);
        if (status?.isDirectory()) continue;
        if (!status || this.removals.has(above))
          this.directories.set(above, this.directories.get(above) ?? modeOf(above));
        else
          this.block(
            above,
            `the host has a ${status.isSymbolicLink() ? "symlink" : "file"} in place of this directory`,
          );
      }
    }
  }

  async #takeFile(delta: Delta, host: FileVersion, next: FileVersion, mayMerge: boolean): Promise<void> {
    const { path, base } = delta;
    const { contents } = this.#session;
    const mode = modeAfter(host.mode, base.type === "file" ? base.mode : host.mode, next.mode);
    if ((await contents.same(host, next)) || (await contents.same(base, next))) {
      if (mode !== (host.mode & 0o777)) this.put(path, { file: host, mode });
      return;
    }
    if (await contents.same(host, base)) return this.put(path, { file: next, mode });
    const read = (version: Version) =>
      mayMerge && base.type !== "symlink" ? contents.read(version, MERGE_LIMIT) : undefined;
    const original = base.type === "absent" && host.size > 0 ? Buffer.of() : await read(base);
    const [ours, theirs] = [await read(host), await read(next)];
    const data = original && ours && theirs && merge(original, ours, theirs);
    if (!data) return this.conflict(path, reasonFor(delta, host), { file: next });
    this.put(path, { data, mode });
    this.merged.push(path);
  }

  /** Whether the plan leaves no file below the host's directory. If so, it is removed. */
  #empties(directory: string): boolean {
    const isGoing = (path: string) =>
      this.removals.has(path) || (this.rely(path)?.isDirectory() && this.#empties(path));
    if (!namesIn(directory).every((name) => isGoing(join(directory, name)))) return false;
    this.rely(directory);
    this.prunings.add(directory);
    return true;
  }
}
