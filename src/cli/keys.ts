/** These work on the server's database, whether or not it is running. */
import { CofferdamError } from "../errors.ts";
import { suggest } from "../policy/problems.ts";
import { formatSize } from "../policy/units.ts";
import { usageOf } from "../server/fleet/records.ts";
import { type Key, Keys, ROLES, type Role } from "../server/keys.ts";
import { openStored } from "../server/store/index.ts";
import type { Database } from "../server/store/tables.ts";
import { DEFAULT_TENANT } from "../server/tenants.ts";
import { shellWord } from "../text.ts";
import { complain, printLines, table, toJson } from "./output.ts";

interface Flags {
  json?: boolean;
  tenant?: string;
}

async function withKeys(action: (keys: Keys, database: Database) => Promise<void>): Promise<void> {
  const database = await openStored();
  await action(await Keys.open(database), database).finally(() => database.destroy());
}

async function tenantNames(database: Database): Promise<string[]> {
  const rows = await database.selectFrom("tenants").select("name").orderBy("name").execute();
  return rows.length > 0 ? rows.map(({ name }) => name) : [DEFAULT_TENANT];
}

const time = (value: number | null) => (value === null ? undefined : new Date(value).toISOString());
const shown = (key: Key) => ({ ...key, created: time(key.created), revoked: time(key.revoked) });

export function create({ role, name, json, ...flags }: Flags & { role: string; name?: string }): Promise<void> {
  return withKeys(async (keys, database) => {
    if (!Object.hasOwn(ROLES, role)) {
      throw new CofferdamError("policy", `there is no role ${shellWord(role)}`, {
        fix: suggest(role, Object.keys(ROLES)),
      });
    }
    const names = await tenantNames(database);
    const { tenant = names.length === 1 ? names[0] : undefined } = flags;
    if (tenant === undefined || !names.includes(tenant)) {
      throw new CofferdamError("policy", tenant ? `there is no tenant ${shellWord(tenant)}` : "say whose key it is", {
        fix: [`Give --tenant with one of: ${names.join(", ")}`, "A new tenant is known once the server has read it."],
      });
    }
    const key = await keys.create({ tenant, role: role as Role, name: name?.slice(0, 100) });
    if (!json) complain(`made the ${role} key ${key.id} for ${tenant}; it is shown only now`);
    await printLines([json ? toJson(shown(key)) : key.secret]);
  });
}

export function list({ tenant, json }: Flags): Promise<void> {
  return withKeys(async (keys) => {
    const all = (await keys.list(tenant)).map(shown);
    const rows = all.map((key) => [key.id, key.tenant, key.role, key.name, key.created ?? "", key.revoked ?? ""]);
    await printLines(json ? [toJson(all)] : table([["ID", "TENANT", "ROLE", "NAME", "CREATED", "REVOKED"], ...rows]));
  });
}

export function revoke(id: string, { json }: Flags): Promise<void> {
  return withKeys(async (keys) => {
    // It may be the secret itself, which is not to be repeated.
    const fix = "Give an id from: cofferdam keys list";
    if (!(await keys.revoke(id))) throw new CofferdamError("credential", "no key has that id", { fix });
    await printLines([json ? toJson({ id, revoked: true }) : `Revoked the key ${id}.`]);
  });
}

export function tenants({ json }: Flags): Promise<void> {
  return withKeys(async (keys, database) => {
    const describe = async (name: string) => {
      const active = (await keys.list(name)).filter(({ revoked }) => revoked === null);
      return { name, keys: active.length, ...(await usageOf(database, name)) };
    };
    const all = await Promise.all((await tenantNames(database)).map(describe));
    const rows = all.map(({ name, keys, running, paused, snapshots, storage }) =>
      [name, keys, running, paused, snapshots, formatSize(storage)].map(String),
    );
    await printLines(
      json ? [toJson(all)] : table([["TENANT", "KEYS", "RUNNING", "PAUSED", "SNAPSHOTS", "STORAGE"], ...rows]),
    );
  });
}
