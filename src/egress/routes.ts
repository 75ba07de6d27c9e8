/** From an allowed name to the addresses that may be dialled for it. */
import dns from "node:dns";
import { isIP } from "node:net";
import { networkInterfaces } from "node:os";
import { errnoOf } from "../errors.ts";
import { hostMatches } from "../policy/egress/host.ts";
import type { Destination } from "../policy/ports.ts";
import { Recent } from "../recent.ts";
import { classifyAddress } from "./addresses.ts";
import { type Context, ignore } from "./context.ts";
import { type CompanyProxy, proxyFor } from "./proxy.ts";
import { Refused } from "./refusal.ts";
import type { RegistryEndpoint } from "./registries/types.ts";

const ROUTE_LIFETIME = 30_000;
const ROUTES_KEPT = 1024;
export const LET_PROXY_RESOLVE = "If the proxy must be given names, set egress.proxy.resolvesNames in the policy";

export type Scheme = "http" | "https" | "tcp";

/** `host` is the name that the server's certificate must have. */
export interface Route extends Destination {
  /** Routes with one key may share connections. */
  key: string;
  scheme: Scheme;
  /** Checked already, and dialled as they are. None where the proxy is given the name. */
  addresses: string[];
  proxy?: CompanyProxy;
  /** PEM certificates to trust for this route alone. */
  ca: string[];
}

export class Router {
  readonly #context: Context;
  readonly #routes = new Recent<string, { route: Promise<Route>; expires: number }>(ROUTES_KEPT);
  #lookUps: Promise<unknown> = Promise.resolve();

  constructor(context: Context) {
    this.#context = context;
  }

  /** Rejects with `Refused` where the name leads to no address that may be dialled. */
  find(destination: Destination, scheme: Scheme, endpoint?: RegistryEndpoint): Promise<Route> {
    const key = `${scheme}://${destination.host}:${destination.port}${endpoint ? " registry" : ""}`;
    const known = this.#routes.get(key);
    if (known && known.expires > performance.now()) return known.route;
    const { host, port } = endpoint?.upstream ?? destination;
    const route = this.#plan({ key, scheme, host, port, addresses: [], ca: endpoint?.ca ?? [] }, Boolean(endpoint));
    this.#routes.set(key, { route, expires: performance.now() + ROUTE_LIFETIME });
    route.catch(() => this.#routes.delete(key));
    return route;
  }

  /** `vouched` where the operator's own settings name the host, which may then be private. */
  async #plan(route: Route, vouched: boolean): Promise<Route> {
    const { host, port, scheme } = route;
    const { pin, proxy: setting } = this.#context.policy;
    const pinned = isIP(host) ? host : pinFor(pin, host);
    const aliases = [host, pinned ?? host].map((alias) => ({ host: alias, port }));
    const proxy = proxyFor(setting, scheme === "http" ? "http" : "https", aliases);
    if (pinned) return { ...route, proxy, addresses: [pinned] };
    if (proxy && (vouched || (setting !== false && setting.resolvesNames))) return { ...route, proxy };

    const found = await this.#lookUp(host).catch((error) => {
      const hint = proxy ? `. ${LET_PROXY_RESOLVE}` : "";
      throw new Error(`the host cannot resolve ${host} (${errnoOf(error) ?? "no answer"})${hint}`);
    });
    if (vouched) return { ...route, addresses: found };
    const own = Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
    const addresses = found.filter((address) => classifyAddress(address, own) === "public");
    if (addresses.length > 0) return { ...route, proxy, addresses };
    throw new Refused({
      reason: `${host} resolves to a ${classifyAddress(found[0] ?? "", own)} address`,
      fix: "If that is intended, give the name its address under egress.pin in the policy",
    });
  }

  /** One at a time: the process has two threads for look-ups, and one run's slow names must not hold both. */
  #lookUp(host: string): Promise<string[]> {
    const { caps } = this.#context;
    return new Promise((resolve, reject) => {
      let late = false;
      const timer = setTimeout(() => {
        late = true;
        reject(new Error("no answer"));
      }, caps.connectTime).unref();
      this.#lookUps = this.#lookUps
        .then(() => (late ? [] : dns.promises.lookup(host, { all: true })))
        .then((found) => resolve(found.sort((a, b) => a.family - b.family).map(({ address }) => address)), reject)
        .then(() => clearTimeout(timer), ignore);
    });
  }
}

/** The name's own pin, or else that of the longest pattern that covers it. */
function pinFor(pins: Record<string, string>, host: string): string | undefined {
  if (Object.hasOwn(pins, host)) return pins[host];
  const covering = Object.entries(pins).filter(([pattern]) => hostMatches(pattern, host));
  return covering.sort(([a], [b]) => b.length - a.length)[0]?.[1];
}
