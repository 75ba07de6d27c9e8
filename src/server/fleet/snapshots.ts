/** A tenant's snapshots, and the forks that are made through one. */
import { FOR_ONE_FORK, Sandbox } from "../../sandbox/sandbox.ts";
import { notFound, ServerError, toServerError } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import type { Access } from "./access.ts";
import { checkTimeout, create } from "./births.ts";
import type { Lives } from "./lives.ts";
import type { Pools } from "./pools.ts";
import type * as T from "./types.ts";

const MOST_FORKS = 100;

export class Snapshots {
  readonly #lives: Lives;
  readonly #access: Access;
  readonly #pools: Pools;

  constructor(lives: Lives, access: Access, pools: Pools) {
    this.#lives = lives;
    this.#access = access;
    this.#pools = pools;
  }

  take(caller: Caller, id: string, request: T.SnapshotRequest = {}): Promise<T.HostedSnapshot> {
    const { tenant } = caller;
    const { name, expires = tenant.keepPaused, filesOnly } = request;
    return this.#access.change(caller, id, async (found) => {
      if (name !== undefined && !/^[\w][\w./:-]{0,127}$/.test(name)) {
        throw new ServerError(400, "a snapshot's name has up to 128 letters, digits and any of . / : - _");
      }
      await this.#lives.records.requireRoom(tenant, { snapshots: 1 });
      await this.#lives.requireStorage(tenant);
      const hosted = await this.#access.awake(caller, found);
      const {
        id: saved,
        run,
        image,
        memory,
        size,
        ...times
      } = await this.#save(caller, hosted, { expires, filesOnly });
      const { home, template, ask, data, isolation } = hosted;
      const snapshot: T.HostedSnapshot = {
        ...{ id: saved, tenant: tenant.name, sandbox: id, run, name, workspace: `${hosted.workspace}`, image, memory },
        ...{ home, template, ask, data, isolation, stored: size },
        ...{ created: Date.parse(times.created), expires: Date.parse(times.expires) },
      };
      await this.#lives.records.addSnapshot(tenant, snapshot).catch(async (error) => {
        await Sandbox.removeSnapshot(saved);
        throw error;
      });
      return snapshot;
    });
  }

  #save({ tenant, signal }: Caller, hosted: T.Hosted, options: Parameters<Sandbox["snapshot"]>[0]) {
    const box = this.#lives.held.get(hosted.id)?.box;
    if (!box) throw notFound("sandbox", hosted.id);
    const save = () => {
      this.#lives.requireUnfrozen(hosted);
      return box.snapshot(options);
    };
    return this.#lives.launcher.queue.run(tenant.name, save, signal);
  }

  /** Newest first. Those that hold paused sandboxes are not among them. */
  list(caller: Caller): Promise<T.HostedSnapshot[]> {
    return this.#lives.records.snapshots(caller.tenant.name);
  }

  /** By its id, or else its name. */
  async find(caller: Caller, reference: string): Promise<T.HostedSnapshot> {
    const all = await this.list(caller);
    const found = all.find(({ id }) => id === reference) ?? all.find(({ name }) => name === reference);
    if (!found) throw notFound("snapshot", reference);
    await this.#lives.here.isHere(caller, found.home);
    return found;
  }

  async remove(caller: Caller, reference: string): Promise<void> {
    caller.require("run");
    const { id, workspace } = await this.find(caller, reference);
    await this.#lives.records.forgetSnapshot(id);
    // The operator may have removed it on the host.
    await Sandbox.removeSnapshot(id).catch((error) => error?.code === "snapshot" || Promise.reject(error));
    await this.#lives.collect(workspace);
  }

  /** Copies of one instant, under the same policy. Each succeeds or fails by itself. */
  fork(caller: Caller, id: string, how: { count?: number; timeout?: number; filesOnly?: boolean } = {}) {
    const { count = 1, filesOnly } = how;
    return this.#access.change(caller, id, async (found): Promise<(T.Entered | ServerError)[]> => {
      if (!Number.isInteger(count) || count < 1 || count > MOST_FORKS) {
        throw new ServerError(400, `the count must be from 1 to ${MOST_FORKS}`, { kind: "snapshot" });
      }
      const timeout = how.timeout === undefined ? found.timeout : checkTimeout(caller.tenant, how.timeout);
      const hosted = await this.#access.awake(caller, found);
      const { id: from, image } = await this.#save(caller, hosted, { filesOnly, ...FOR_ONE_FORK });
      const origin = { ...hosted, workspace: `${hosted.workspace}`, image, options: { from } };
      const { metadata, onTimeout, keepMemory, autoResume, disposable } = hosted;
      const request = { metadata, onTimeout, keepMemory, autoResume, disposable, timeout };
      const one = async () => {
        this.#access.spend(caller);
        return create(this.#lives, this.#pools, caller, request, origin);
      };
      const forks = await Promise.all(Array.from({ length: count }, () => one().catch(toServerError)));
      await Sandbox.removeSnapshot(from);
      return forks;
    });
  }
}
