/** API keys. Only a hash of each is stored. */
import { createHash, createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { CofferdamError } from "../errors.ts";
import { settle } from "./store/settings.ts";
import type { Database, KeyRow } from "./store/tables.ts";

/**
 * `read`: lists, logs, diffs. `run`: start, enter, pause, snapshot and end sandboxes. `approve`: answer held actions,
 * and thaw what a tripwire froze. `apply`: apply or discard work. `kill`: the kill switch.
 */
export type Permission = "read" | "run" | "approve" | "apply" | "kill";

export const ROLES = {
  viewer: ["read"],
  agent: ["read", "run"],
  approver: ["read", "approve", "apply", "kill"],
  admin: ["read", "run", "approve", "apply", "kill"],
} satisfies Record<string, Permission[]>;
export type Role = keyof typeof ROLES;

export const grants = (role: Role, permission: Permission) => (ROLES[role] as Permission[]).includes(permission);
export const rolesWith = (permission: Permission) =>
  (Object.keys(ROLES) as Role[]).filter((role) => grants(role, permission));

export interface Key extends Omit<KeyRow, "hash" | "role"> {
  role: Role;
}

/** `access` opens one sandbox's commands and files, and `traffic` its ports. */
export type TokenKind = "access" | "traffic";

const GIVEN = "COFFERDAM_API_KEY";
const SHOWN = ["id", "tenant", "role", "name", "created", "revoked"] as const;
const hashOf = (secret: string) => createHash("sha256").update(secret).digest("hex");

export class Keys {
  readonly #database: Database;
  readonly #signing: string;

  private constructor(database: Database, signing: string) {
    this.#database = database;
    this.#signing = signing;
  }

  static async open(database: Database): Promise<Keys> {
    return new Keys(database, await settle(database, "tokens", randomBytes(32).toString("hex")));
  }

  #select() {
    return this.#database.selectFrom("keys").select(SHOWN).$narrowType<{ role: Role }>();
  }

  /** The shape is the one that some of E2B's clients insist on. */
  async create(
    { tenant, role, name = "" }: { tenant: string; role: Role; name?: string },
    secret = `e2b_${randomBytes(20).toString("hex")}`,
  ): Promise<Key & { secret: string }> {
    // PostgreSQL stores no NUL.
    const key = {
      id: randomBytes(6).toString("hex"),
      tenant,
      role,
      name: name.replaceAll("\0", ""),
      created: Date.now(),
      revoked: null,
    };
    await this.#database
      .insertInto("keys")
      .values({ ...key, hash: hashOf(secret) })
      .execute();
    return { ...key, secret };
  }

  /**
   * `given` becomes an admin key in place of the one given before, and stays revoked if it ever was. With none given
   * and no key yet, one is made and returned.
   */
  ensureFirst(tenant: string, given?: string): Promise<string | undefined> {
    return this.#database.transaction().execute(async (transaction) => {
      // Replicas start together.
      const earlier = await settle(transaction, GIVEN, "");
      return new Keys(transaction, this.#signing).#ensureFirst(tenant, earlier, given);
    });
  }

  async #ensureFirst(tenant: string, earlier: string, given?: string): Promise<string | undefined> {
    if (!given) {
      const any = await this.#select().limit(1).executeTakeFirst();
      return any ? undefined : (await this.create({ tenant, role: "admin", name: "first" })).secret;
    }
    if (!/^[!-~]{1,512}$/.test(given)) {
      throw new CofferdamError("credential", `${GIVEN} holds a space or a character that no header can carry`, {
        fix: "Use up to 512 printable ASCII characters, or leave it unset to have a key made.",
      });
    }
    if (await this.find(given)) return undefined;
    await this.revoke(earlier);
    const { id: value } = await this.create({ tenant, role: "admin", name: GIVEN }, given);
    await this.#database.updateTable("settings").set({ value }).where("name", "=", GIVEN).execute();
    return undefined;
  }

  /** A revoked key is found too. */
  find(secret: string): Promise<Key | undefined> {
    return this.#select().where("hash", "=", hashOf(secret)).executeTakeFirst();
  }

  list(tenant?: string): Promise<Key[]> {
    const all = this.#select().orderBy("created").orderBy("id");
    return (tenant === undefined ? all : all.where("tenant", "=", tenant)).execute();
  }

  /** False if there is no such key. */
  async revoke(id: string): Promise<boolean> {
    const key = /^[\da-f]+$/.test(id) && (await this.#select().where("id", "=", id).executeTakeFirst());
    if (!key) return false;
    const revoked = key.revoked ?? Date.now();
    await this.#database.updateTable("keys").set({ revoked }).where("id", "=", id).execute();
    return true;
  }

  async revokedAmong(ids: string[]): Promise<string[]> {
    const keys = await this.#select().where("id", "in", ids).where("revoked", "is not", null).execute();
    return keys.map(({ id }) => id);
  }

  /** A token is good for one sandbox, and only while the key that it was issued to is. It is stored nowhere. */
  token(keyId: string, sandbox: string, kind: TokenKind): string {
    return `${keyId}${createHmac("sha256", this.#signing).update(`${kind}\0${keyId}\0${sandbox}`).digest("hex")}`;
  }

  async behind(token: string, sandbox: string, kind: TokenKind): Promise<Key | undefined> {
    const id = token.slice(0, 12);
    const [given, right] = [token, this.token(id, sandbox, kind)].map((text) => Buffer.from(hashOf(text)));
    if (!given || !right || !timingSafeEqual(given, right)) return undefined;
    return this.#select().where("id", "=", id).executeTakeFirst();
  }
}
