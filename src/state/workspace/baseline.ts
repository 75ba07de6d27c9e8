/** What each path held when the sandbox got it, or when it was last applied. Changes are measured from here. */
import { constants } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { decode, encode } from "../../bytes.ts";
import { type Contents, hostVersion } from "./contents.ts";
import { namesIn, readSmall, statOf } from "./files.ts";
import { INDEX_LIMIT, type IndexEntry, parseIndex } from "./git/index-file.ts";
import { hashOf } from "./git/layout.ts";
import { ObjectStore } from "./git/objects.ts";
import { lineage } from "./lineage.ts";
import { type EarlyRecord, Manifest } from "./manifest.ts";
import { ABSENT, type State, type Version } from "./state.ts";

const { S_IFDIR, S_IFLNK, S_IFMT, S_IFREG } = constants;

/** Larger files are not merged, so no copy of them is kept. */
export const MERGE_LIMIT = 16 << 20;

export class Baseline {
  readonly #directory: string;
  readonly #state: State;
  readonly #contents: Contents;
  readonly #manifest: Manifest;
  readonly #hidden: Set<string>;
  readonly #recorded = new Map<string, string[]>();
  readonly #inodes = new Map<string, number>();
  #tracked: Promise<Map<string, IndexEntry>> | undefined;

  constructor(directory: string, state: State, contents: Contents) {
    this.#directory = directory;
    this.#state = state;
    this.#contents = contents;
    this.#manifest = new Manifest(directory);
    this.#hidden = new Set(state.hidden);
    for (const path of Object.keys(state.bases)) {
      const names = this.#recorded.get(dirname(path)) ?? [];
      names.push(basename(path));
      this.#recorded.set(dirname(path), names);
    }
  }

  isHidden(path: string): boolean {
    return this.#hidden.size > 0 && lineage(path).some((above) => this.#hidden.has(above));
  }

  async of(path: string): Promise<Version> {
    const recorded = this.#state.bases[path];
    if (recorded) return recorded;
    const entry = this.#manifest.find(path);
    if (!entry || this.isHidden(path)) return ABSENT;
    const type = entry.mode & S_IFMT;
    if (type === S_IFDIR) return { type: "directory", mode: entry.mode & 0o7777 };
    if (type !== S_IFREG && type !== S_IFLNK) return { type: "special" };
    const status = statOf(path);
    // No program can set a change time back. Moving a directory changes none below it, but does change the parent.
    const isOld = status && status.ctimeNs < BigInt(this.#state.stamp);
    if (isOld && this.#inodeOf(dirname(path)) === entry.parentInode) return hostVersion(path, status);

    const early = this.#manifest.early(path);
    const content = early?.content ?? (early && (await this.#committed(path, early)));
    if (!early || !content) return { type: "lost" };
    return type === S_IFLNK
      ? { type: "symlink", target: decode(content) }
      : this.#contents.keepData(content, early.mode);
  }

  /** Every path that the directory may have held. */
  childrenOf(path: string): string[] {
    return [...new Set([...namesIn(path), ...(this.#recorded.get(path) ?? [])])].map((name) => join(path, name));
  }

  /** Records a base, so that it outlasts changes on the host: its content when `whole`, and else its hash. */
  async pin(path: string, base: Version, whole: boolean): Promise<void> {
    if (base.type === "symlink") this.#state.bases[path] = base;
    if (base.type !== "file") return;
    const kept = whole ? await this.#contents.keep(base) : undefined;
    this.#state.bases[path] = kept ?? { ...base, hash: await this.#contents.hash(base) };
  }

  #inodeOf(directory: string): number {
    const inode = this.#inodes.get(directory) ?? Number((statOf(directory)?.ino ?? 0n) & 0xffffffffn);
    this.#inodes.set(directory, inode);
    return inode;
  }

  /** The early copy is bounded. Beyond it, git has the content if the index of that time matches the file of that time. */
  async #committed(path: string, early: EarlyRecord): Promise<Buffer | undefined> {
    const { repository } = this.#state;
    if (!repository || early.size > MERGE_LIMIT || path === join(repository.git, "index")) return undefined;
    this.#tracked ??= this.#readTracked(repository.git);
    const entry = (await this.#tracked).get(encode(relative(repository.top, path)).toString("latin1"));
    if (!entry) return undefined;
    const changed = BigInt(entry.stat.readUInt32BE(0)) * 1_000_000_000n + BigInt(entry.stat.readUInt32BE(4));
    if (changed !== early.changed) return undefined;
    const blob = await new ObjectStore(this.#directory, this.#state.path, repository.git).blob(entry.id);
    return blob?.length === early.size ? blob : undefined;
  }

  async #readTracked(git: string): Promise<Map<string, IndexEntry>> {
    const data = await this.#contents.read(await this.of(join(git, "index")), INDEX_LIMIT);
    const entries = data && parseIndex(data, hashOf(git), (name) => readSmall(join(git, name), INDEX_LIMIT));
    return new Map(entries?.map((entry) => [entry.name, entry]));
  }
}
