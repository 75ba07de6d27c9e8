import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { front } from "../../authorization/postgres/support.ts";
import { describeWith } from "../../support/servers/program.ts";
import { startVault } from "../../support/servers/vault.ts";
import { minterOf, mintWith } from "./support.ts";

describeWith(["vault"], "the Vault minter", () => {
  let vault;
  beforeAll(async () => {
    vault = await startVault();
  });
  afterAll(() => vault?.close());
  const reader = (more = {}) => ({
    ...vault.mint,
    path: "database/creds/reader",
    reveal: { PGUSER: "username" },
    ...more,
  });

  test("a database lease works until it is revoked, which can be repeated", async () => {
    const lease = await mintWith(reader(), vault.key);
    const read = () => vault.postgres.sql("select text from notes", { ...lease.env(), PGPASSWORD: lease.secret });
    expect(await read()).toBe("hello from PostgreSQL");
    await lease.revoke();
    await expect(read()).rejects.toThrow("password authentication failed");
    await lease.revoke();
  });

  test("a token is renewed, and revoked by a record that does not hold it", async () => {
    const minter = await minterOf(
      { ...vault.mint, path: "auth/token/create/agent", parameters: { ttl: "1m" } },
      vault.key,
    );
    const lease = await minter.mint();
    const read = () => vault.call("secret/data/greeting", undefined, lease.secret);
    const { expiresAt } = lease;
    await read();
    expect(await lease.renew()).toBe(true);
    expect(lease.expiresAt).toBeGreaterThan(expiresAt);
    expect(JSON.stringify(lease.record)).not.toContain(lease.secret);
    await minter.reclaim(lease.record);
    await expect(read()).rejects.toThrow("403");
    await minter.reclaim(lease.record);
    expect(await lease.renew()).toBe(false);
  });

  test("renewal says when the role's maximum is near", async () => {
    const lease = await mintWith(reader({ path: "database/creds/brief" }), vault.key);
    expect(await lease.renew()).toBe(true);
    await vi.waitFor(async () => expect(await lease.renew()).toBe(false), { timeout: 10_000, interval: 500 });
    await lease.revoke();
  });

  test("a policy that grants only sys/leases/revoke itself is enough", async () => {
    const key = await vault.tokenWith(`
      path "database/creds/reader" { capabilities = ["read"] }
      path "sys/leases/revoke" { capabilities = ["update"] }`);
    await (await mintWith(reader(), key)).revoke();
    expect(await vault.roles()).toEqual([]);
  });

  test.for([
    ["a key that could not revoke", {}, 'path "database/creds/*" { capabilities = ["read"] }', "may not revoke"],
    ["an unknown role", { path: "database/creds/typo" }, undefined, "unknown role"],
    ["a field that is not there", { field: "key" }, undefined, "password, username"],
    ["revealing the secret", { reveal: { P: "password" } }, undefined, "P would put the secret itself"],
    ["an unknown CA", { ca: undefined }, undefined, "under the minter's `ca`"],
    ["a static secret", { path: "secret/data/greeting" }, 'path "*" { capabilities = ["read", "update"] }', "no lease"],
  ])("%s fails and leaves no lease", async ([, settings, policy, message]) => {
    const key = policy ? await vault.tokenWith(policy) : vault.key;
    await expect(mintWith(reader(settings), key)).rejects.toThrow(message);
    expect(await vault.roles()).toEqual([]);
  });

  test("a session is the lease's, whatever user is asked for, and is behind the gate", async () => {
    const mint = { ...vault.mint, path: "database/creds/reader", postgres: { ca: vault.postgres.caFile } };
    const { psql } = await front(vault.postgres, {
      secret: vault.key,
      credential: { mint, user: undefined, postgres: undefined },
    });
    const who = "select current_user like 'v-%', ssl from pg_stat_ssl where pid = pg_backend_pid()";
    expect(await psql(who, { PGUSER: "admin" })).toBe("t|t");
    await expect(psql("drop table notes")).rejects.toThrow("the statement was refused");
  });
});
