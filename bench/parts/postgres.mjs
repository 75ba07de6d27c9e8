// The PostgreSQL gate, against the same pgbench on the host and against relays that read nothing.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream";
import { startDatabase } from "../../examples/guard-a-database/database.mjs";
import { CLI, SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading } from "../compare.mjs";

const HOST = "db.example.test";
const STATEMENTS = 3200;

/** A shell that stays up behind the route, since a supervisor's first statements load the parser and run uncompiled. */
function openClient(stage, { bin, port }, { host, ...route }) {
  const script = `while read tls flags; do
    ${bin}/pgbench $flags "host=${host} port=${port} user=agent dbname=shop sslmode=$tls" | grep '^tps' || echo; done`;
  const { child, done } = stage.start(route, ["sh", "-c", script]);
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const pgbench = async (flags, tls = "disable") => {
    child.stdin.write(`${tls} ${flags}\n`);
    return (await lines.next()).value ?? done;
  };
  const rate = async (clients, tls) => {
    const [, tps] = /tps = ([\d.]+)/.exec(await pgbench(`-n -S -c${clients} -t${STATEMENTS / clients}`, tls)) ?? [];
    if (!tps) throw new SetupError(`pgbench failed at ${host}`);
    return Number(tps);
  };
  return { pgbench, rate, close: () => child.stdin.end() && done };
}

/** The floor of any proxy in Node. */
async function startPipe(port) {
  const server = createServer({ noDelay: true }, (client) =>
    pipeline(client, connect({ host: "127.0.0.1", port, noDelay: true }), client, () => {}),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

export async function postgres(stage) {
  const database = await startDatabase();
  const { port, password } = database;
  const rule = `tcp://${HOST}:${port}`;
  const inside = (name, policy) => {
    const path = join(stage.directory, `${name}.json`);
    const egress = { allow: [rule], pin: { [HOST]: "127.0.0.1" } };
    writeFileSync(path, JSON.stringify({ profile: "trusted", egress, ...policy }));
    const launcher = ["env", `SECRET=${password}`, process.execPath, CLI, "run", "--policy", path, "--"];
    return openClient(stage, database, { host: HOST, launcher });
  };
  const credentials = { PGPASSWORD: { from: "env:SECRET", hosts: [rule], user: "agent", postgres: {} } };
  const pipe = await startPipe(port);
  const direct = { host: "127.0.0.1", launcher: ["env", `PGPASSWORD=${password}`] };
  const [host, piped] = [port, pipe.address().port].map((port) => openClient(stage, { ...database, port }, direct));
  const [relay, gate] = [inside("relay", { env: { PGPASSWORD: password } }), inside("gate", { credentials })];
  const routes = {
    "no sandbox": host.rate,
    "no sandbox, through Node's bare `pipe`": piped.rate,
    "container, relayed unread": relay.rate,
    "container, gated": gate.rate,
    "container, gated, with TLS inside": (clients) => gate.rate(clients, "require"),
  };
  try {
    await host.pgbench("--initialize --quiet");
    for (const rate of Object.values(routes)) await rate(8);
    const targets = [];
    for (const clients of [1, 8]) {
      heading(`\`pgbench -S -c${clients}\`, for ${STATEMENTS} statements`);
      const [base, , , gated] = await compare(routes, 7, "tps", (rate) => rate(clients));
      targets.push({ name: `pgbench -S -c${clients} through the gate / direct`, ratio: gated / base, least: 0.5 });
    }
    return targets;
  } finally {
    await Promise.all([host, piped, relay, gate].map((client) => client.close())).finally(database.close);
    pipe.close();
  }
}
