/** Credentials with which the gateway logs in to PostgreSQL: a password, a connection URL, or a lease. */
import { CofferdamError } from "../../errors.ts";
import type { Credential } from "../../policy/credentials/index.ts";
import type { PostgresSettings } from "../../policy/credentials/postgres.ts";
import type { TcpRule } from "../../policy/egress/index.ts";
import type { Destination } from "../../policy/ports.ts";
import { trustStore } from "../../trust-store.ts";
import { makePlaceholder } from "../placeholder.ts";
import { readCa } from "../sources.ts";
import type { Supply, SupplyContext } from "../supply.ts";
import { type Service, servePostgres } from "./serve.ts";
import { isUrl, readUrl, standInUrl } from "./url.ts";

/** The supply, turned into one that serves connections. */
export async function forPostgres(
  supply: Supply,
  credential: Credential,
  settings: PostgresSettings,
  { name, secrets, databases }: SupplyContext,
  servicesAt: (destination: Destination) => Service[],
): Promise<Supply> {
  const { login } = supply;
  if (!databases || !login) throw new CofferdamError("credential", "there is no gate for its statements");
  const account = async () => {
    const { secret, user: leased } = await login();
    const url = isUrl(secret) ? readUrl(secret) : undefined;
    const [user, password] = [leased ?? credential.user ?? url?.user, url?.password ?? secret];
    if (!user) throw new CofferdamError("credential", "it names no role", { fix: "Add `user: ROLE` to it" });
    if (url) secrets.add(password);
    return { user, password, url };
  };
  const first = await account();
  const placeholder = makePlaceholder();
  const hosts = credential.hosts as TcpRule[];
  const [only] = hosts.length === 1 ? hosts.filter(({ host }) => !host.includes("*")) : [];
  const database = settings.database ?? first.url?.database;
  const libpq = only && {
    ...{ PGHOST: only.host, PGPORT: String(only.port) },
    ...(!credential.mint && { PGUSER: first.user }),
    ...(database && { PGDATABASE: database }),
  };
  const secures = (host: string) => settings.tls ?? (settings.ca !== undefined || !databases.isLocal(host));
  const trust = hosts.some(({ host }) => secures(host) || host.includes("*"))
    ? trustStore(await readCa(settings.ca))
    : undefined;
  return {
    ...supply,
    placeholder: first.url
      ? standInUrl(first.url, { user: first.user, placeholder, database, host: only })
      : placeholder,
    setup: { env: { ...(name === "PGPASSWORD" && libpq), ...supply.setup?.env } },
    database: {
      name,
      placeholder,
      secrets,
      account,
      database,
      trustFor: (host) => (secures(host) ? trust : undefined),
    },
    serve: (tunnel) => servePostgres(tunnel, servicesAt(tunnel.destination), databases),
  };
}
