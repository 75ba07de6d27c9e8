/** The fleet's queries. Whatever a client's id leads to is looked up together with its tenant. */
import { sql } from "kysely";
import { formatSize } from "../../policy/units.ts";
import { notFound, ServerError } from "../errors.ts";
import type { Database, SandboxRow, SnapshotRow } from "../store/tables.ts";
import type { Tenant } from "../tenants.ts";
import type { Hosted, HostedSnapshot, ListQuery, Page, Whereabouts } from "./types.ts";

const MOST_LISTED = 1000;
const UNENDED = ["starting", "running", "paused"] as const;

function toRow(hosted: Hosted): SandboxRow {
  const { id, tenant, state, home, owner, run, workspace, snapshot, memory, stored, created, due, ...rest } = hosted;
  const details = JSON.stringify(rest);
  return { id, tenant, state, home, owner, run, workspace, snapshot, memory, stored, created, due, details };
}

const toHosted = ({ details, ...row }: SandboxRow): Hosted => ({ ...JSON.parse(details), ...row });
const toSnapshot = ({ details, ...row }: SnapshotRow): HostedSnapshot => ({ ...JSON.parse(details), ...row });
/** PostgreSQL refuses a NUL in a parameter, so what can be no id never reaches a query. */
const isId = (text: string) => /^[\da-f]{1,32}$/.test(text);

function parseCursor(text: string): [number, string] {
  const [, created, id] = /^(\d{1,15})-([\da-f]{1,32})$/.exec(text) ?? [];
  if (id === undefined) throw new ServerError(400, "the page token is none that this server gave");
  return [Number(created), id];
}

export async function usageOf(database: Database, tenant: string) {
  const total = (value: string) => sql<number | string>`coalesce(sum(${sql.raw(value)}), 0)`;
  const sandboxes = await database
    .selectFrom("sandboxes")
    .select([
      total("case when owner is null then 0 else 1 end").as("running"),
      total("case when owner is null then 0 else memory end").as("memory"),
      total("case when state = 'paused' then 1 else 0 end").as("paused"),
    ])
    .where("tenant", "=", tenant)
    .where("state", "in", UNENDED)
    .executeTakeFirstOrThrow();
  const snapshots = await database
    .selectFrom("snapshots")
    .select([total("1").as("count"), total("stored").as("stored")])
    .where("tenant", "=", tenant)
    .where("expires", ">", Date.now())
    .executeTakeFirstOrThrow();
  const remains = await database
    .selectFrom("sandboxes")
    .select(total("stored").as("stored"))
    .where("tenant", "=", tenant)
    .where("stored", ">", 0)
    .executeTakeFirstOrThrow();
  return {
    running: Number(sandboxes.running),
    memory: Number(sandboxes.memory),
    paused: Number(sandboxes.paused),
    snapshots: Number(snapshots.count),
    storage: Number(remains.stored) + Number(snapshots.stored),
  };
}

type Usage = Awaited<ReturnType<typeof usageOf>>;

async function requireRoom(database: Database, { name, quotas }: Tenant, more: Partial<Usage>): Promise<void> {
  const usage = await usageOf(database, name);
  for (const [key, amount] of Object.entries(more) as [keyof Usage, number][]) {
    const most = quotas[key] ?? Infinity;
    if (usage[key] + amount <= most) continue;
    const shown = key === "memory" || key === "storage" ? formatSize(most) : most;
    const message = `this would pass the tenant's quota (${key}: ${shown}); end a sandbox, or delete a snapshot or unapplied work`;
    throw new ServerError(429, message, { retryAfter: 5 });
  }
}

export class Records {
  readonly #database: Database;
  readonly #here: Whereabouts;

  constructor(database: Database, here: Whereabouts) {
    this.#database = database;
    this.#here = here;
  }

  #ours() {
    return this.#sandboxes().where("home", "=", this.#here.home);
  }

  #homes() {
    return this.#database.selectFrom("replicas").select("home");
  }

  #sandboxes() {
    return this.#database.selectFrom("sandboxes").selectAll();
  }

  /** Writes only if the tenant has room for `more`. Its row is the lock that keeps two from taking the last place. */
  #withRoom(tenant: Tenant, more: Partial<Usage>, write: (database: Database) => Promise<unknown>): Promise<unknown> {
    return this.#database.transaction().execute(async (transaction) => {
      // A replica with an older configuration may have deleted it.
      const row = { name: tenant.name };
      await transaction
        .insertInto("tenants")
        .values(row)
        .onConflict((conflict) => conflict.column("name").doUpdateSet(row))
        .execute();
      await requireRoom(transaction, tenant, more);
      await write(transaction);
    });
  }

  requireRoom(tenant: Tenant, more: Partial<Usage>): Promise<void> {
    return requireRoom(this.#database, tenant, more);
  }

  async save(hosted: Hosted, taking?: { tenant: Tenant; more: Partial<Usage> }): Promise<Hosted> {
    this.#here.requireAlive();
    const row = toRow(hosted);
    // Another replica may have ended it meanwhile, and that stands.
    const states = row.state === "ended" ? [...UNENDED, row.state] : UNENDED;
    const write = async (database: Database) => {
      const { numInsertedOrUpdatedRows } = await database
        .insertInto("sandboxes")
        .values(row)
        .onConflict((conflict) => conflict.column("id").doUpdateSet(row).where("sandboxes.state", "in", states))
        .executeTakeFirstOrThrow();
      if (numInsertedOrUpdatedRows === 0n) throw notFound("sandbox", row.id);
    };
    await (taking ? this.#withRoom(taking.tenant, taking.more, write) : write(this.#database));
    return hosted;
  }

  /** For a sandbox of another replica's. False if it has changed since it was read. */
  async replace(found: Hosted, changed: Hosted): Promise<boolean> {
    const { id, state, owner, due } = found;
    const { numUpdatedRows } = await this.#database
      .updateTable("sandboxes")
      .set(toRow(changed))
      .where((where) => where.and({ id, state, owner, due }))
      .executeTakeFirstOrThrow();
    return numUpdatedRows > 0n;
  }

  async forget({ id }: Hosted): Promise<void> {
    await this.#database.deleteFrom("runs").where("sandbox", "=", id).execute();
    await this.#database.deleteFrom("sandboxes").where("id", "=", id).execute();
  }

  async get(tenant: string, id: string): Promise<Hosted> {
    const query = this.#sandboxes().where("tenant", "=", tenant).where("id", "=", id);
    const row = isId(id) && (await query.executeTakeFirst());
    if (!row) throw notFound("sandbox", id);
    return toHosted(row);
  }

  async list(tenant: string, query: ListQuery): Promise<Page<Hosted>> {
    const { metadata = {}, order = "desc", where = () => true } = query;
    const limit = Math.max(1, Math.min(query.limit ?? 100, MOST_LISTED));
    const wanted = Object.entries(metadata);
    const beyond = order === "asc" ? ">" : "<";
    const all = this.#sandboxes().where("tenant", "=", tenant).where("state", "in", ["running", "paused"]);
    const items: Hosted[] = [];
    let from = query.after === undefined ? undefined : parseCursor(query.after);
    for (let more = true; more && items.length <= limit; ) {
      const rest = from ? all.where(sql`(created, id)`, beyond, sql`(${from[0]}, ${from[1]})`) : all;
      const rows = await rest.orderBy("created", order).orderBy("id", order).limit(MOST_LISTED).execute();
      for (const hosted of rows.map(toHosted)) {
        if (wanted.every(([key, value]) => hosted.metadata[key] === value) && where(hosted)) items.push(hosted);
        from = [hosted.created, hosted.id];
      }
      more = rows.length === MOST_LISTED;
    }
    const last = items.length > limit ? items[limit - 1] : undefined;
    return { items: items.slice(0, limit), next: last && `${last.created}-${last.id}` };
  }

  async due(): Promise<Hosted[]> {
    return (await this.#ours().where("due", "<=", Date.now()).limit(MOST_LISTED).execute()).map(toHosted);
  }

  async withRemains(tenant: string): Promise<Hosted[]> {
    const query = this.#ours().where("tenant", "=", tenant).where("stored", ">", 0).where("state", "=", "ended");
    return (await query.execute()).map(toHosted);
  }

  async paused(): Promise<Hosted[]> {
    return (await this.#ours().where("state", "=", "paused").execute()).map(toHosted);
  }

  ownedBy(owner: string): Promise<Pick<Hosted, "id" | "tenant">[]> {
    return this.#database.selectFrom("sandboxes").select(["id", "tenant"]).where("owner", "=", owner).execute();
  }

  async ownedByOthers(owner: string): Promise<Hosted[]> {
    return (await this.#ours().where("owner", "!=", owner).execute()).map(toHosted);
  }

  /** Of replicas that are away: those that held processes, those whose pause has run out, all that are paused, or a tenant's. */
  async away(which: "owned" | "due" | "paused" | { tenant: string }): Promise<Hosted[]> {
    const all = this.#sandboxes().where("home", "not in", this.#homes());
    const paused = all.where("state", "=", "paused");
    const queries = { owned: all.where("owner", "is not", null), due: paused.where("due", "<=", Date.now()), paused };
    const query = typeof which === "string" ? queries[which] : all.where("tenant", "=", which.tenant);
    return (await query.execute()).map(toHosted);
  }

  async addRun(id: string, { tenant, id: sandbox }: Hosted): Promise<void> {
    await this.#database.insertInto("runs").values({ id, tenant, sandbox, created: Date.now() }).execute();
  }

  /** Oldest first. */
  runs(tenant: string, sandbox?: string) {
    const all = this.#database.selectFrom("runs").selectAll().where("tenant", "=", tenant).orderBy("created");
    return (sandbox === undefined ? all : all.where("sandbox", "=", isId(sandbox) ? sandbox : "")).execute();
  }

  async findRun(tenant: string, reference: string) {
    const all = this.#database.selectFrom("runs").selectAll().where("tenant", "=", tenant).orderBy("created", "desc");
    const id = reference.toLowerCase();
    if (id !== "last" && !isId(id)) throw notFound("run", reference);
    const begun = all.where("id", ">=", id).where("id", "<", `${id}g`).limit(2);
    const query = id === "last" ? all.limit(1) : id.length > 12 ? all.where("sandbox", "=", id).limit(1) : begun;
    const [run, other] = await query.execute();
    if (!run) throw notFound("run", reference);
    if (other) throw new ServerError(400, `${id} begins more than one run; give more of the id`, { kind: "run" });
    return run;
  }

  async addSnapshot(tenant: Tenant, snapshot: HostedSnapshot): Promise<void> {
    const { id, sandbox, home, workspace, stored, created, expires, ...rest } = snapshot;
    const details = JSON.stringify(rest);
    const row = { id, tenant: tenant.name, sandbox, home, workspace, stored, created, expires, details };
    const more = { snapshots: 1, storage: stored };
    await this.#withRoom(tenant, more, (database) => database.insertInto("snapshots").values(row).execute());
  }

  /** Newest first. The quota bounds them. */
  async snapshots(tenant: string): Promise<HostedSnapshot[]> {
    const all = this.#database.selectFrom("snapshots").selectAll().where("tenant", "=", tenant);
    return (await all.where("expires", ">", Date.now()).orderBy("created", "desc").execute()).map(toSnapshot);
  }

  async expiredSnapshots(): Promise<HostedSnapshot[]> {
    const rows = await this.#database
      .selectFrom("snapshots")
      .selectAll()
      .where("expires", "<=", Date.now())
      .where((where) => where("home", "=", this.#here.home).or("home", "not in", this.#homes()))
      .execute();
    return rows.map(toSnapshot);
  }

  async forgetSnapshot(id: string): Promise<void> {
    await this.#database.deleteFrom("snapshots").where("id", "=", id).execute();
  }

  async usesWorkspace(workspace: string): Promise<boolean> {
    const users = (table: "sandboxes" | "snapshots") =>
      this.#database.selectFrom(table).select("id").where("workspace", "=", workspace).executeTakeFirst();
    return Boolean((await users("sandboxes")) ?? (await users("snapshots")));
  }
}
