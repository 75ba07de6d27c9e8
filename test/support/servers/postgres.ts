import { chownSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { makeCertificates } from "../upstream.ts";
import { directoryWith, freePort, run, startProgram } from "./program.ts";

const NOBODY = 65_534;

/**
 * PostgreSQL as `host`, with TLS. The databases `by_md5` and `by_password` ask for those methods, and every
 * other for SCRAM.
 */
export async function startPostgres(host = "db.example.test") {
  const bin = `/usr/lib/postgresql/${Math.max(...readdirSync("/usr/lib/postgresql").map(Number))}/bin`;
  const { ca, cert, key } = await makeCertificates([host]);
  const [directory, port] = [directoryWith({ "ca.pem": ca }), await freePort()];
  const user = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : undefined;
  const data = join(directory, "data");
  if (user) chownSync(directory, NOBODY, NOBODY);
  await run(`${bin}/initdb`, ["--no-sync", "-E", "UTF8", "-U", "admin", "-A", "trust", data], {
    cwd: "/",
    env: {},
    ...user,
  });
  const access = [
    "local all all trust",
    "host all admin 127.0.0.1/32 trust",
    "host by_md5 all 127.0.0.1/32 md5",
    "host by_password all 127.0.0.1/32 password",
    "host all all 127.0.0.1/32 scram-sha-256",
  ];
  for (const [name, text] of [
    ["server.crt", cert],
    ["server.key", key],
    ["pg_hba.conf", access.join("\n")],
  ]) {
    writeFileSync(join(data, name), text, { mode: 0o600 });
    if (user) chownSync(join(data, name), NOBODY, NOBODY);
  }
  /** Runs statements from the host, by default as the superuser. */
  const sql = async (statements: string | string[], env = {}) => {
    const commands = [statements].flat().flatMap((statement) => ["-c", statement]);
    const own = { PGHOST: "127.0.0.1", PGPORT: String(port), PGUSER: "admin", PGDATABASE: "postgres", ...env };
    return (await run(`${bin}/psql`, ["-XAtw", "-v", "ON_ERROR_STOP=1", ...commands], { env: own })).stdout.trim();
  };
  const argv = [`${bin}/postgres`, "-D", data, "-h", "127.0.0.1", "-p", String(port), "-k", directory, "-l", "-F"];
  const close = await startProgram(argv, { ...user, killSignal: "SIGQUIT" }, () => sql("select 1"));
  return { port, host, caFile: join(directory, "ca.pem"), sql, close };
}
