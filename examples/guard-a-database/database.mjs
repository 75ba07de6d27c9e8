// A PostgreSQL server on loopback that lasts as long as this process. The role `agent` owns its database `shop`.
import { execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { IS_ROOT, SetupError } from "../../scripts/lib/process.mjs";

const VERSIONS = "/usr/lib/postgresql";
const NOBODY = 65_534;
const run = promisify(execFile);

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export async function startDatabase() {
  if (!existsSync(VERSIONS)) throw new SetupError("PostgreSQL is not installed\n  sudo apt-get install postgresql");
  const bin = `${VERSIONS}/${Math.max(...readdirSync(VERSIONS).map(Number))}/bin`;
  const [directory, port] = [mkdtempSync(join(tmpdir(), "cofferdam-database-")), await freePort()];
  const password = randomBytes(12).toString("hex");
  // PostgreSQL refuses to run as root.
  const options = { cwd: "/", env: {}, ...(IS_ROOT && { uid: NOBODY, gid: NOBODY }) };
  if (IS_ROOT) chownSync(directory, NOBODY, NOBODY);
  const access = ["--auth-local=trust", "--auth-host=scram-sha-256"];
  await run(`${bin}/initdb`, ["--no-sync", "-E", "UTF8", "-U", "admin", ...access, directory], options);
  const listen = ["-h", "127.0.0.1", "-p", String(port), "-k", directory];
  const server = spawn(`${bin}/postgres`, ["-D", directory, "-F", ...listen], { ...options, stdio: "ignore" });
  const exited = once(server, "exit");
  const stop = () => server.kill("SIGQUIT");
  process.once("exit", stop);

  const sql = async (text, user = "agent", database = "shop") => {
    const args = ["-XAt", "-h", directory, "-p", String(port), "-U", user, "-d", database, "-c", text];
    return (await run(`${bin}/psql`, args, { env: {} })).stdout.trim();
  };
  const admin = (text) => sql(text, "admin", "postgres");
  while (!(await admin("select 1").catch(() => false))) {
    if (server.exitCode !== null) throw new SetupError(`PostgreSQL exited with ${server.exitCode}`);
    await sleep(50);
  }
  await admin(`create role agent login password '${password}'`);
  await admin("create database shop owner agent");
  const close = async () => {
    stop();
    await exited;
    rmSync(directory, { recursive: true, force: true });
  };
  return { bin, port, password, sql, close };
}
