import { resolve } from "node:path";
import { CofferdamError, messageOf } from "../errors.ts";
import { formatKeyPath } from "../policy/problems.ts";
import type { PolicyInput } from "../policy/types.ts";
import { type Config, loadConfig, resolveConfig } from "../server/config.ts";
import { type Server, startServer } from "../server/index.ts";
import { report } from "../server/report.ts";
import { readCeiling, toCeiling } from "../server/tenants.ts";
import { complain, toJson } from "./output.ts";

interface Flags extends Pick<PolicyInput, "profile" | "isolation"> {
  port?: string;
  host?: string;
  tlsCert?: string;
  tlsKey?: string;
  behindProxy?: boolean;
  metricsPort?: string;
  config?: string;
  policy?: string;
  allow?: string[];
  pool?: string;
  json?: boolean;
}

function whole(flag: string, text: string, most: number): number {
  if (/^\d+$/.test(text) && Number(text) <= most) return Number(text);
  throw new CofferdamError("policy", `${flag} ${text}: expected a whole number from 0 to ${most}`);
}

function applyTenantFlags({ tenants }: Config, { policy, profile, isolation, allow, pool }: Flags): void {
  if (!(policy ?? profile ?? isolation ?? allow ?? pool)) return;
  const [tenant, other] = tenants.values();
  if (!tenant || other) {
    throw new CofferdamError("policy", "--policy, --profile, --isolation, --allow and --pool are for a single tenant", {
      fix: "Set them for each tenant in the configuration.",
    });
  }
  const { name, ceiling } = tenant;
  const { input, images, base } = policy ? readCeiling(name, policy, ceiling.images, process.cwd()) : ceiling;
  const egress = { ...input.egress, allow: [...(input.egress?.allow ?? []), ...(allow ?? [])] };
  const flagged = { ...input, profile: profile ?? input.profile, isolation: isolation ?? input.isolation, egress };
  tenant.ceiling = toCeiling(
    name,
    flagged,
    images,
    base,
    ([key]) => `--${key === "egress" ? "allow" : formatKeyPath([key ?? ""])}`,
  );
  if (pool) tenant.pools = { ...tenant.pools, base: whole("--pool", pool, 1000) };
}

function configure(flags: Flags): Config {
  const config = flags.config ? loadConfig(flags.config) : resolveConfig();
  const { listen } = config;
  const { port, host, tlsCert, tlsKey, metricsPort } = flags;
  if (!tlsCert !== !tlsKey) throw new CofferdamError("policy", "--tls-cert and --tls-key go together");
  if (port !== undefined) listen.port = whole("--port", port, 65_535);
  if (host) listen.host = host;
  if (tlsCert && tlsKey) listen.tls = { cert: resolve(tlsCert), key: resolve(tlsKey) };
  if (flags.behindProxy) listen.behindProxy = true;
  if (metricsPort)
    config.metrics = { host: "127.0.0.1", ...config.metrics, port: whole("--metrics-port", metricsPort, 65_535) };
  applyTenantFlags(config, flags);
  return config;
}

function announce({ url, metricsUrl, firstKey, replica }: Server, json?: boolean): void {
  const lines = [
    ...(firstKey ? [`First API key (admin; it is shown only now): ${firstKey}`] : []),
    ...(metricsUrl ? [`Metrics on ${metricsUrl}`] : []),
    ...(replica ? [`This is the replica ${replica}`] : []),
    `Listening on ${url}`,
  ];
  process.stdout.write(`${json ? toJson({ url, metricsUrl, key: firstKey, replica }) : lines.join("\n")}\n`);
}

export async function serve(flags: Flags): Promise<void> {
  const apiKey = process.env.COFFERDAM_API_KEY?.trim();
  // Neither a credential's command nor anything else that is started from here has a use for it.
  delete process.env.COFFERDAM_API_KEY;
  const server = await startServer(configure(flags), { apiKey });
  // Each sandbox fails closed by itself, and the others have no part in its fault.
  process.removeAllListeners("uncaughtException").on("uncaughtException", (error) => {
    server.metrics.faults.inc();
    report("an error was not caught, and the server goes on", error);
  });
  process.on("SIGHUP", () => {
    (async () => server.reload(configure(flags)))().then(
      () => complain("read the configuration again"),
      (error) => report("the configuration was not taken over", error),
    );
  });
  void server.fenced.then((cause) => {
    complain(`${messageOf(cause)}. Its sandboxes are ended; start it again`);
    process.exit(125);
  });
  const hurry = new AbortController();
  await new Promise<void>((stop) => {
    let signals = 0;
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => (signals++ > 0 ? hurry.abort() : stop()));
    announce(server, flags.json);
  });
  complain("draining: sandboxes are paused for the next start");
  await server.close(hurry.signal).catch((error) => {
    report("the drain failed", error);
    process.exitCode = 125;
  });
  process.exit();
}
