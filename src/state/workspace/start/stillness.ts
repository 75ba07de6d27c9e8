/** Hears of the first change below some paths of the host. What a walk found there, secrets included, holds until then. */
import { type FSWatcher, watch } from "node:fs";
import { readdir } from "node:fs/promises";
import { setImmediate as nextTurn } from "node:timers/promises";
import { decode, encode } from "../../../bytes.ts";
import { CofferdamError, errnoOf, messageOf } from "../../../errors.ts";
import { stateDirectory } from "../../../paths.ts";
import type { Policy } from "../../../policy/types.ts";
import { printable } from "../../../text.ts";
import { findLayout } from "../git/layout.ts";
import { admit, admitWorkspace, realOf } from "./places.ts";

/** What has gone was a change to its parent, a file has nothing below it, and a closed directory is hidden whole. */
const NOTHING_BELOW = ["ENOENT", "ENOTDIR", "EACCES"];

export class Stillness {
  readonly #watchers: FSWatcher[] = [];
  readonly #reals: Map<string, string>;
  readonly #onChange: () => void;
  #isOver = false;

  private constructor(given: string[], onChange: () => void) {
    this.#reals = new Map(given.map((path) => [path, realOf(path)]));
    this.#onChange = onChange;
  }

  /** Covers the mounts, the workspace, and the git directories that are shown with it. */
  static async of(workspace: Policy["workspace"], mounts: string[], onChange: () => void): Promise<Stillness> {
    const stillness = new Stillness([workspace.path, ...mounts], onChange);
    const path = admitWorkspace(workspace.path);
    const { roots } = findLayout(path, workspace.outsideHistory);
    const pending = [path, ...roots.map((root) => root.path), ...mounts.map((mount) => admit("mounted", mount))];
    const ours = realOf(stateDirectory());
    for (const directory of pending) {
      if (stillness.#isOver) break;
      for (const below of await stillness.#watch(directory)) if (below !== ours) pending.push(below);
    }
    return stillness;
  }

  /** False once anything that was done before the call has changed something. */
  async holds(): Promise<boolean> {
    // Between two turns, the event loop reads what the kernel has queued.
    await nextTurn();
    await nextTurn();
    if ([...this.#reals].some(([path, real]) => realOf(path) !== real)) this.#changed();
    return !this.#isOver;
  }

  close(): void {
    this.#isOver = true;
    for (const watcher of this.#watchers.splice(0)) watcher.close();
  }

  readonly #changed = (): void => {
    if (this.#isOver) return;
    this.close();
    this.#onChange();
  };

  /** Gives the directories in it. The watch comes first, so that none is missed by both. */
  async #watch(directory: string): Promise<string[]> {
    try {
      const path = encode(directory);
      this.#watchers.push(watch(path, { persistent: false }, this.#changed).on("error", this.#changed));
      const entries = await readdir(path, { withFileTypes: true, encoding: "latin1" });
      const names = entries.filter((entry) => entry.isDirectory()).map(({ name }) => Buffer.from(name, "latin1"));
      return names.map((name) => `${directory}/${decode(name)}`);
    } catch (cause) {
      if (NOTHING_BELOW.includes(errnoOf(cause) ?? "")) return [];
      this.close();
      throw new CofferdamError("workspace", `a pool cannot watch ${printable(`${directory}: ${messageOf(cause)}`)}`, {
        fix: "Give it a workspace with fewer directories, or raise fs.inotify.max_user_watches with sysctl.",
        cause,
      });
    }
  }
}
