// The PostgreSQL gate, against the same pgbench on the host and against a relay that reads nothing.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startDatabase } from "../../examples/guard-a-database/database.mjs";
import { CLI } from "../../scripts/lib/process.mjs";
import { compare } from "../compare.mjs";

const HOST = "db.example.test";
const SECONDS = 2;

export async function postgres(stage) {
  const { bin, port, password, close } = await startDatabase();
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const rule = `tcp://${HOST}:${port}`;
  const inside = (name, policy) => {
    const path = join(directory, `${name}.json`);
    const egress = { allow: [rule], pin: { [HOST]: "127.0.0.1" } };
    writeFileSync(path, JSON.stringify({ profile: "trusted", egress, ...policy }));
    return {
      host: HOST,
      launcher: ["env", `SECRET=${password}`, process.execPath, CLI, "run", "--policy", path, "--"],
    };
  };
  const credentials = { PGPASSWORD: { from: "env:SECRET", hosts: [rule], user: "agent", postgres: {} } };
  const gate = inside("gate", { credentials });
  const routes = {
    "no sandbox": { host: "127.0.0.1", launcher: ["env", `PGPASSWORD=${password}`] },
    "container, relayed unread": inside("relay", { env: { PGPASSWORD: password } }),
    "container, gated": gate,
    "container, gated, with TLS inside": { ...gate, tls: "require" },
  };
  const pgbench = ({ tls = "disable", ...route }, ...flags) =>
    stage.output(route, [
      `${bin}/pgbench`,
      ...flags,
      `host=${route.host} port=${port} user=agent dbname=shop sslmode=${tls}`,
    ]);
  try {
    await pgbench(routes["no sandbox"], "--initialize", "--quiet");
    const targets = [];
    for (const clients of [1, 8]) {
      console.log(`pgbench -S with ${clients} of its clients, for ${SECONDS} s`);
      const [direct, , gated] = await compare(routes, 3, "tps", async (route) => {
        const report = await pgbench(route, "-n", "-S", `-c${clients}`, `-T${SECONDS}`);
        return Number(/tps = ([\d.]+)/.exec(report)[1]);
      });
      targets.push({ name: `pgbench -S -c${clients} through the gate / direct`, ratio: gated / direct, least: 0.5 });
    }
    return targets;
  } finally {
    await close();
    rmSync(directory, { recursive: true, force: true });
  }
}
