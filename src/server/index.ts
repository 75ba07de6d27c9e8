/** Puts the server together, and takes it down in order. */

import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { getRequestListener } from "@hono/node-server";
import { localOperator, type Operator } from "../assessment/operator.ts";
import { CofferdamError, messageOf } from "../errors.ts";
import { ownName } from "../sandbox/runs/owner.ts";
import { Buffers } from "./allowance.ts";
import { type App, createApp, type Services } from "./app.ts";
import type { Config } from "./config.ts";
import { ServerError } from "./errors.ts";
import { Fleet, type Whereabouts } from "./fleet/index.ts";
import { planPools } from "./fleet/pools.ts";
import { Auth } from "./http/auth.ts";
import { addressFor, answersTo, bind, createListener } from "./http/listen.ts";
import { Keys } from "./keys.ts";
import { Metrics } from "./metrics.ts";
import { report } from "./report.ts";
import { openHome } from "./store/index.ts";
import { lockServer } from "./store/sqlite.ts";
import type { Database } from "./store/tables.ts";
import { openTemplates } from "./templates.ts";
import { DEFAULT_TENANT } from "./tenants.ts";

export interface Server extends Services {
  app: App;
  url: string;
  metricsUrl?: string;
  /** Set if the first key was made now. It cannot be had again. */
  firstKey?: string;
  /** Its name among replicas. */
  replica?: string;
  /** Settles with the cause once a replica has lost its lease and ended its sandboxes. The process must then exit. */
  fenced: Promise<unknown>;
  /** Takes over another configuration's tenants and templates. */
  reload(config: Config): Promise<void>;
  /** Lets open requests finish for `drain` milliseconds or until `hurry` aborts, and pauses every sandbox. */
  close(hurry?: AbortSignal): Promise<void>;
}

/** The commands that make keys read these. A tenant's row is also the lock on its quotas. */
async function recordTenants(database: Database, { tenants }: Config): Promise<void> {
  const names = [...tenants.keys()];
  await database
    .insertInto("tenants")
    .values(names.map((name) => ({ name })))
    .onConflict((conflict) => conflict.doNothing())
    .execute();
  await database.deleteFrom("tenants").where("name", "not in", names).execute();
}

function alone(home: string): Whereabouts {
  return { home, owner: ownName(), isHere: async () => true, requireAlive() {} };
}

function perTenant(make: (tenant: string) => Operator): (tenant: string) => Operator {
  const made = new Map<string, Operator>();
  return (tenant) => {
    const found = made.get(tenant) ?? make(tenant);
    made.set(tenant, found);
    return found;
  };
}

function metricsListener({ config, metrics: { registry } }: Services) {
  const { listen, metrics } = config;
  const own = { ...listen, host: metrics?.host ?? "", tls: undefined, behindProxy: false };
  return createServer(async ({ url, headers }, response) => {
    const isKnown = url?.split("?")[0] === "/metrics" && answersTo(own, headers.host);
    const text = isKnown ? await registry.metrics().catch(() => undefined) : undefined;
    response.writeHead(text ? 200 : isKnown ? 500 : 404, { "content-type": registry.contentType }).end(text);
  });
}

export async function startServer(config: Config, { apiKey }: { apiKey?: string } = {}): Promise<Server> {
  const address = await addressFor(config.listen);
  const { tls, behindProxy } = config.listen;
  if (apiKey && apiKey.length < 24 && (tls || behindProxy)) {
    throw new CofferdamError("credential", "COFFERDAM_API_KEY is short enough to be guessed from the network", {
      fix: "Use 24 random characters or more, or leave it unset to have a key made.",
    });
  }
  const undo: (() => unknown)[] = [];
  const unwind = async () => {
    for (let step = undo.pop(); step; step = undo.pop()) await step();
  };
  try {
    undo.push(lockServer());
    const { database, home } = await openHome(config.replicas?.database);
    undo.push(() => database.destroy());
    const replica =
      config.replicas &&
      (await (await import("./replicas/index.ts")).Replica.join(config.replicas, { database, home }, undo));
    await recordTenants(database, config);
    const [keys, metrics, templates] = [await Keys.open(database), new Metrics(), openTemplates(config)];
    const buffers = new Buffers(config.capacity.buffers, () => config.tenants.size > 1);
    metrics.gauge("buffered_bytes", "What counts against capacity.buffers.", ["tenant"], async () =>
      [...buffers.held].map(([tenant, bytes]) => [[tenant], bytes]),
    );
    const auth = new Auth(keys, config, buffers);
    undo.push(() => auth.close());
    const fleet = new Fleet({ database, config, templates, metrics, here: replica ?? alone(home) });
    const local = perTenant((tenant) => localOperator({ tenant }));
    const operator = replica ? perTenant((tenant) => replica.operator(tenant, fleet, local(tenant))) : local;
    const services = { auth, config, database, fleet, keys, metrics, operator, templates };
    const app = createApp(services, replica?.forward);
    const malformed = () => Response.json(new ServerError(400, "the request's address is malformed"), { status: 400 });
    const handle = getRequestListener(app.fetch, {
      overrideGlobalObjects: false,
      autoCleanupIncoming: false,
      errorHandler: malformed,
    });
    const [listener, scraped] = [createListener(config, handle), metricsListener(services)];
    undo.push(...[listener, scraped].map((server) => () => server.close().closeAllConnections()));
    let quiet = async () => {};
    undo.push(() => fleet.drain(quiet()));
    const fenced = new Promise<unknown>((resolve) => {
      replica?.lost.addEventListener("abort", async () => {
        listener.close().closeAllConnections();
        await fleet.abandon(messageOf(replica.lost.reason));
        resolve(replica.lost.reason);
      });
    });
    replica?.requireAlive();
    await fleet.open();
    await replica?.serve(fleet, handle, local);

    const url = `${config.listen.tls ? "https" : "http"}://${await bind(listener, address, config.listen.port)}`;
    const metricsUrl =
      config.metrics && `http://${await bind(scraped, config.metrics.host, config.metrics.port)}/metrics`;
    if (metricsUrl) metrics.watchProcess();
    // Last, so that a start that fails has not used up the one showing of the key.
    const [first = DEFAULT_TENANT] = config.tenants.has(DEFAULT_TENANT) ? [] : config.tenants.keys();
    const firstKey = await keys.ensureFirst(first, apiKey);
    if (apiKey && (await keys.find(apiKey))?.revoked) report("COFFERDAM_API_KEY has been revoked, and stays so");
    let closing: Promise<void> | undefined;
    return {
      ...{ ...services, app, url, metricsUrl, firstKey, fenced, replica: replica?.home },
      async reload(next) {
        const pools = await planPools(next, openTemplates(next));
        await recordTenants(database, next);
        const { tenants, templates, tenantsTrustEachOther } = next;
        Object.assign(config, { tenants, templates, tenantsTrustEachOther });
        await fleet.replacePools(pools);
      },
      close(hurry) {
        quiet = async () => {
          const until = performance.now() + config.drain;
          const isBusy = () => auth.open + (replica?.forwarding ?? 0) > 0;
          while (isBusy() && performance.now() < until && !hurry?.aborted) await sleep(20);
        };
        closing ??= unwind();
        return closing;
      },
    };
  } catch (error) {
    await unwind();
    throw error;
  }
}
