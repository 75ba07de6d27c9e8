import { once } from "node:events";
import { connect, createServer } from "node:net";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { describeWith } from "../../support/servers/program.ts";
import { startVault } from "../../support/servers/vault.ts";
import { listen } from "../../support/upstream.ts";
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

  describe("logging in to PostgreSQL", () => {
    /** A port at which psql is served as a workload is. */
    async function front(postgres: object, { host = vault.postgres.host, path = "database/creds/reader" } = {}) {
      const lease = await mintWith({ ...vault.mint, path, postgres }, vault.key);
      const { port } = vault.postgres;
      const decided = vi.fn();
      const dial = vi.fn(async () => connect(port, "127.0.0.1"));
      const serve = (client) =>
        lease.serve({ client, dial, decided, destination: { host, port }, placeholder: "stand-in" });
      const listener = await listen(createServer({ pauseOnConnect: true }, serve));
      onTestFinished(() => Promise.all([listener.close(), lease.revoke()]));
      const sql = (text, env = {}) =>
        vault.postgres.sql(text, { PGPORT: String(listener.port), PGPASSWORD: "stand-in", ...env });
      return { sql, decided, dial, port: listener.port };
    }
    const verified = () => ({ ca: vault.postgres.caFile });
    const WHO = "select current_user like 'v-%', ssl from pg_stat_ssl where pid = pg_backend_pid()";

    test.for([
      ["postgres", "reader"],
      ["by_md5", "md5"],
      ["by_password", "reader"],
    ])("to %s, the session is the lease's, over TLS, whatever user is asked for", async ([PGDATABASE, role]) => {
      const { sql, decided } = await front(verified(), { path: `database/creds/${role}` });
      expect(await sql(WHO, { PGDATABASE, PGUSER: "admin" })).toBe("t|t");
      expect(decided.mock.calls).toEqual([[]]);
    });

    test("without TLS, SCRAM works and the password is never sent", async () => {
      const { sql } = await front({ tls: false }, { path: "database/creds/md5" });
      for (const PGDATABASE of ["by_md5", "by_password"]) {
        await expect(sql(WHO, { PGDATABASE })).rejects.toThrow("asks for the password without TLS");
      }
      expect(await (await front({ tls: false })).sql(WHO)).toBe("t|f");
    });

    test("a certificate from an unknown CA, or for another name, is refused", async () => {
      await expect((await front({})).sql(WHO)).rejects.toThrow("postgres.ca");
      await expect((await front(verified(), { host: "other.example.test" })).sql(WHO)).rejects.toThrow("altnames");
    });

    test("another password, or another protocol, never reaches the server", async () => {
      const { sql, dial, decided, port } = await front(verified());
      await expect(sql(WHO, { PGPASSWORD: "someone else's" })).rejects.toThrow("not this run's placeholder");
      await once(connect(port, "127.0.0.1").end("GET / HTTP/1.1\r\n\r\n").resume(), "close");
      expect(decided).toHaveBeenLastCalledWith("this is not a PostgreSQL login");
      expect(dial).not.toHaveBeenCalled();
    });

    test("the server's own refusal, large results and cancelling come through", async () => {
      const { sql } = await front(verified());
      await expect(sql(WHO, { PGDATABASE: "absent" })).rejects.toThrow('"absent" does not exist');
      expect(await sql("select repeat('x', 1000000)")).toHaveLength(1_000_000);
      // psql turns the interrupt into a cancel request, on a connection of its own.
      const interrupt = "\\! (sleep 1; kill -INT $PPID) >/dev/null 2>&1 &";
      await expect(sql([interrupt, "select pg_sleep(20)"], { PATH: "/bin" })).rejects.toThrow("due to user request");
    });
  });
});
