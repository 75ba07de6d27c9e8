/** Which company proxy, if any, a connection goes through. */
import { unescape as decodeComponent } from "node:querystring";
import ipaddr from "ipaddr.js";
import type { EgressPolicy } from "../policy/egress/index.ts";
import { parseProxyUrl } from "../policy/egress/proxy.ts";
import type { Destination } from "../policy/ports.ts";
import { parseAddress } from "./addresses.ts";

export interface CompanyProxy extends Destination {
  secure: boolean;
  headers: { "proxy-authorization"?: string };
}

/** Whether an entry of `NO_PROXY` covers a name or an address. A name covers those below it. */
export function bypasses(entry: string, { host, port }: Destination): boolean {
  if (entry === "*") return true;
  const [, name = entry, digits] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
  if (digits && Number(digits) !== port) return false;
  const pattern = name.toLowerCase().replace(/^\*?\.|\.$|[[\]]/g, "");
  const address = parseAddress(host);
  if (!address) return host === pattern || host.endsWith(`.${pattern}`);
  if (pattern === "localhost") return address.range() === "loopback";
  if (!ipaddr.isValidCIDR(pattern)) return parseAddress(pattern)?.toString() === address.toString();
  const range = ipaddr.parseCIDR(pattern);
  return range[0].kind() === address.kind() && address.match(range);
}

/** `aliases` are the destination's name and, where it is known, its address. */
export function proxyFor(
  setting: EgressPolicy["proxy"],
  scheme: "http" | "https",
  aliases: Destination[],
  env = process.env,
): CompanyProxy | undefined {
  if (setting === false) return undefined;
  const names = [`${scheme}_proxy`, "all_proxy"].flatMap((name) => [name, name.toUpperCase()]);
  const variable = names.find((name) => env[name]);
  const text = setting.url ?? (variable && env[variable]);
  if (!text) return undefined;
  const bypass = setting.bypass ?? (env.no_proxy || env.NO_PROXY || "").split(/[\s,]+/).filter(Boolean);
  if (bypass.some((entry) => aliases.some((alias) => bypasses(entry, alias)))) return undefined;

  const url = parseProxyUrl(text, variable);
  const host = url.hostname.replace(/^\[|\]$/g, "");
  // Another machine's loopback is not the one that was meant.
  if (aliases.some((alias) => isLoopback(alias.host)) && !isLoopback(host)) return undefined;
  const secure = url.protocol === "https:";
  const login = Buffer.from(`${decodeComponent(url.username)}:${decodeComponent(url.password)}`).toString("base64");
  const headers = url.username || url.password ? { "proxy-authorization": `Basic ${login}` } : {};
  return { host, port: Number(url.port) || (secure ? 443 : 80), secure, headers };
}

function isLoopback(host: string): boolean {
  return host === "localhost" || parseAddress(host)?.range() === "loopback";
}
