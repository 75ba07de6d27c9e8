import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { hostRequest } from "../../../src/host-request.ts";
import { startPostgres } from "./postgres.ts";
import { directoryWith, freePort, onPath, startProgram } from "./program.ts";

/** The least that minting, renewing and revoking need, as docs/minters.md gives it. */
const MINTER_POLICY = `
path "database/creds/*" { capabilities = ["read"] }
path "sys/leases/revoke/database/creds/*" { capabilities = ["update"] }
path "auth/token/create/*" { capabilities = ["update"] }
path "auth/token/renew-accessor" { capabilities = ["update"] }
path "auth/token/revoke-accessor" { capabilities = ["update"] }`;

/**
 * Vault as `vault.example.test`, with its database engine on PostgreSQL. The roles `reader` and `brief` may read the
 * table `notes`, and a token of the role `agent` may read `secret/data/greeting`.
 */
export async function startVault() {
  const [directory, port, root] = [directoryWith(), await freePort(), randomUUID()];
  const [url, caFile] = [`https://127.0.0.1:${port}`, join(directory, "vault-ca.pem")];
  const call = async (path: string, body?: object, token: string = root) => {
    const { status, text } = await hostRequest(new URL(`${url}/v1/${path}`), {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { "x-vault-token": token },
      ca: [readFileSync(caFile, "utf8")],
    });
    if (status >= 300) throw new Error(`${status} ${text}`);
    return text && JSON.parse(text);
  };
  const flags = [
    ...["-dev-tls", "-dev-no-store-token", "-dev-tls-san=vault.example.test", `-dev-tls-cert-dir=${directory}`],
    ...[`-dev-listen-address=127.0.0.1:${port}`, `-dev-root-token-id=${root}`],
  ];
  const [stop, postgres] = await Promise.all([
    startProgram([onPath("vault") as string, "server", ...flags], { env: { HOME: directory } }, () =>
      call("secret/data/greeting", { data: { text: "hello from Vault" } }),
    ),
    startPostgres(),
  ]);
  await postgres.sql([
    "create table notes as select 'hello from PostgreSQL' as text; create role readers; grant select on notes to readers",
    "create database by_md5",
    "create database by_password",
  ]);
  await call("sys/mounts/database", { type: "database" });
  await call("database/config/main", {
    plugin_name: "postgresql-database-plugin",
    connection_url: `postgresql://admin@127.0.0.1:${postgres.port}/postgres?sslmode=disable`,
    allowed_roles: "*",
  });
  const create = `create role "{{name}}" login password '{{password}}' in role readers;`;
  const role = { db_name: "main", creation_statements: create, default_ttl: "1h" };
  await call("database/roles/reader", role);
  await call("database/roles/brief", { ...role, default_ttl: "4s", max_ttl: "8s" });
  await call("database/roles/md5", { ...role, creation_statements: `set local password_encryption = md5; ${create}` });
  await call("sys/policy/greeted", { policy: 'path "secret/data/greeting" { capabilities = ["read"] }' });
  await call("auth/token/roles/agent", { allowed_policies: "greeted", token_explicit_max_ttl: "1h" });

  const tokenWith = async (policy: string): Promise<string> => {
    const name = randomUUID();
    await call(`sys/policy/${name}`, { policy });
    return (await call("auth/token/create", { policies: [name] })).auth.client_token;
  };
  return {
    port,
    caFile,
    postgres,
    call,
    tokenWith,
    key: await tokenWith(MINTER_POLICY),
    mint: { type: "vault", url, ca: caFile } as const,
    /** The database roles that Vault has made and not yet dropped. */
    roles: async () => (await postgres.sql("select rolname from pg_roles where rolname like 'v-%'")).match(/.+/g) ?? [],
    close: () => Promise.all([stop(), postgres.close()]),
  };
}
