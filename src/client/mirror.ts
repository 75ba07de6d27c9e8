/**
 * The caller's side of a workspace that was sent to a server: an ordinary run's workspace state, whose upper layer is
 * fetched. So `diff` and `apply` are the local ones, and trust the server no more than they trust a workload.
 */
import { hash, randomUUID } from "node:crypto";
import { existsSync, linkSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { stateDirectory } from "../paths.ts";
import { useState } from "../sandbox/runs/runs.ts";
import { settleJournal } from "../state/workspace/apply/recovery.ts";
import { Contents } from "../state/workspace/contents.ts";
import { ifPresent, replaceFile } from "../state/workspace/files.ts";
import { withLock } from "../state/workspace/helper.ts";
import { type Change, Workspace, type WorkspaceOptions } from "../state/workspace/index.ts";
import { realOf } from "../state/workspace/start/places.ts";
import { readState, readVersioned, upperOf, writeState } from "../state/workspace/state.ts";
import { type Connection, Refusal } from "./connection.ts";
import { replaceLayer } from "./layer.ts";
import { framesOf } from "./wire/frames.ts";

const GONE = [404, 410];
/** Longer than any start takes, or two clocks differ. */
const GRACE_MS = 86_400_000;
const place = () => join(realOf(stateDirectory()), "remote");
const newDirectory = () => join(place(), "work", randomUUID());
/** By server, so that none can pass its run off as another's. */
const recordOf = ({ url }: Connection, id: string) => join(place(), hash("sha256", url).slice(0, 16), `${id}.json`);

interface Stored {
  directory: string;
  budget: number;
  /** Set for a mirror that holds no work: a snapshot's, or one whose run has yet to start. */
  expires?: string;
}

async function removeExpired(connection: Connection): Promise<void> {
  const records = dirname(recordOf(connection, ""));
  for (const name of ifPresent(() => readdirSync(records))?.filter((each) => each.endsWith(".json")) ?? []) {
    try {
      const { directory, expires } = readVersioned<Stored>(join(records, name));
      if (!(Date.parse(expires ?? "") + GRACE_MS < Date.now())) continue;
      await Workspace.discard(directory);
      rmSync(join(records, name));
    } catch {
      // It is another release's, or another process is removing it.
    }
  }
}

export class Mirror {
  readonly directory: string;
  readonly workspace: Workspace;
  readonly #connection: Connection;
  /** The most that the server can make this machine store, in bytes. */
  readonly #budget: number;
  #id = "";

  private constructor(connection: Connection, directory: string, budget: number, workspace?: Workspace) {
    this.#connection = connection;
    this.directory = directory;
    this.#budget = budget;
    this.workspace = workspace ?? Workspace.open(directory);
  }

  static async create(connection: Connection, options: Omit<WorkspaceOptions, "directory">, budget: number) {
    useState(["remote"]);
    await removeExpired(connection);
    const directory = newDirectory();
    const workspace = await Workspace.create({ ...options, directory, unmounted: true });
    const mirror = new Mirror(connection, directory, budget, workspace).#unassigned();
    await workspace.watch();
    return mirror;
  }

  /** Of a run or a snapshot, if its workspace was sent from here and something of it may yet be applied. */
  static find(connection: Connection, id: string): Mirror | undefined {
    const file = recordOf(connection, id);
    if (!existsSync(file)) return undefined;
    const { directory, budget } = readVersioned<Stored>(file);
    return Workspace.exists(directory) ? new Mirror(connection, directory, budget).#named(id) : undefined;
  }

  #named(id: string): this {
    this.#id = id;
    return this;
  }

  /** So that a start which is interrupted leaves nothing for good. */
  #unassigned(): this {
    return this.assign(basename(this.directory), new Date().toISOString());
  }

  /** Lets later commands find it by that id, and no longer by the one before. */
  assign(id: string, expires?: string): this {
    const file = recordOf(this.#connection, id);
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    // First, or a crash could leave work under a record that expires.
    if (this.#id && this.#id !== id) rmSync(recordOf(this.#connection, this.#id), { force: true });
    replaceFile(file, JSON.stringify({ version: 1, directory: this.directory, budget: this.#budget, expires }), true);
    return this.#named(id);
  }

  /** The same baseline, with no changes yet: for a fork, a snapshot, or a run that goes on from one. */
  copy(): Promise<Mirror> {
    return withLock(this.directory, async () => {
      await settleJournal(this.directory);
      const directory = newDirectory();
      const { ended: _, journal: __, deleted: ___, ...state } = readState(this.directory);
      mkdirSync(join(directory, "kept"), { recursive: true, mode: 0o700 });
      for (const n of state.roots.keys()) mkdirSync(upperOf(directory, n));
      for (const name of ["manifest", "early"]) {
        if (existsSync(join(this.directory, name))) linkSync(join(this.directory, name), join(directory, name));
      }
      const contents = new Contents(directory);
      for (const [path, base] of Object.entries(state.bases)) {
        if (base.type === "file" && !base.changed) state.bases[path] = (await contents.keep(base)) ?? { type: "lost" };
      }
      writeState(directory, state);
      return new Mirror(this.#connection, directory, this.#budget).#unassigned();
    });
  }

  /** Fetches what has changed. Once the run has ended, this machine holds all of it, and asks no more. */
  async refresh(): Promise<void> {
    const { directory } = this;
    const isOpen = () => Workspace.exists(directory) && !readState(directory).ended;
    if (!isOpen()) return;
    const isFinal = await withLock(directory, async () => {
      if (!isOpen()) return false;
      await settleJournal(directory);
      const [budget, over] = [this.#budget, new AbortController()];
      const sending = { id: this.#id, signal: over.signal };
      return replaceLayer(directory, budget, async (request) =>
        framesOf(await this.#connection.open("fetch", { ...request, budget }, sending), 256 << 20),
      )
        .catch((error) => (error instanceof Refusal && error.status === 410) || Promise.reject(error))
        .finally(() => over.abort());
    });
    if (isFinal) await this.workspace.finish();
  }

  /** Does something with the changes as they are now. */
  async use<Result>(action: (workspace: Workspace) => Promise<Result>): Promise<Result> {
    await this.refresh();
    const result = await action(this.workspace);
    // What is applied here is applied whether or not the server hears of it, and its own copy then expires.
    if (!Workspace.exists(this.directory)) await this.discard().catch(() => {});
    return result;
  }

  changes(): Promise<Change[]> {
    return this.use((workspace) => workspace.changes());
  }

  /** On the server, and then here. */
  async discard(): Promise<void> {
    if (!existsSync(recordOf(this.#connection, this.#id))) return;
    await this.#connection
      .call("discard", {}, { id: this.#id })
      .catch((error) => (error instanceof Refusal && GONE.includes(error.status)) || Promise.reject(error));
    await this.forget();
  }

  /** Here alone. */
  async forget(): Promise<void> {
    await this.workspace.discard();
    if (this.#id) rmSync(recordOf(this.#connection, this.#id), { force: true });
  }
}
