/** What E2B's clients say of a sandbox, and what that comes to under a tenant's ceiling. */
import ipaddr from "ipaddr.js";
import * as z from "zod/mini";
import { formatRule } from "../../../policy/egress/index.ts";
import type { Ask } from "../../ceiling/index.ts";
import { ServerError } from "../../errors.ts";
import type { Hosted } from "../../fleet/types.ts";
import type { Tenant } from "../../tenants.ts";

const EVERYTHING = ["0.0.0.0/0", "::/0"];
const hosts = z.nullish(z.array(z.string().check(z.maxLength(2048))).check(z.maxLength(256)));

export const egressFields = {
  allowOut: hosts,
  denyOut: hosts,
  rules: z.optional(z.unknown()),
  egressProxy: z.optional(z.unknown()),
};

export const networkSchema = z.strictObject({
  ...egressFields,
  allowPublicTraffic: z.nullish(z.boolean()),
  maskRequestHost: z.optional(z.string().check(z.regex(/^[!-~]{1,255}$/, "expected a host"))),
  httpsPorts: z.optional(z.array(z.int().check(z.gte(1), z.lte(65_535))).check(z.maxLength(256))),
});

type Network = z.output<typeof networkSchema>;

/** Kept in a sandbox's `data`, beside `envVars`. */
export interface Settings extends Pick<Network, "maskRequestHost" | "httpsPorts"> {
  allowInternetAccess?: boolean;
  denyOut?: string[];
}

export const settingsOf = ({ data }: Hosted): Settings => (data.e2b as Settings | undefined) ?? {};

export function unsupported(what: string, instead: string): ServerError {
  return new ServerError(501, `${what} is not supported by this server\n  ${instead}`);
}

export const isGiven = (value: unknown) => value !== undefined && value !== null && Object.keys(value).length > 0;

function requireName(entry: string, list: string): string {
  if (!ipaddr.isValid(entry) && !ipaddr.isValidCIDR(entry)) return entry;
  const fix = "Rules here go by host name, and a connection to a bare address is always refused. Give the name.";
  throw new ServerError(400, `network.${list}: ${entry} is an address or a range\n  ${fix}`);
}

export interface Egress {
  egress: NonNullable<Ask["egress"]>;
  /** All that the client did not allow must be shut, and so what its template opens. */
  isShut: boolean;
  settings: Settings;
}

/** The ceiling check comes after this, so nothing here can open more than the tenant may. */
export function egressOf({ ceiling }: Tenant, network: Network = {}, internet?: boolean | null): Egress {
  if (isGiven(network.rules)) {
    throw unsupported("network.rules", "The operator can bind the secret under credentials in the template's policy.");
  }
  if (isGiven(network.egressProxy)) throw unsupported("network.egressProxy", "Only the operator can set a proxy.");
  if (network.allowPublicTraffic) {
    throw unsupported("network.allowPublicTraffic", "Send the sandbox's trafficAccessToken with each request.");
  }
  const [allowOut, denyOut] = [network.allowOut ?? [], network.denyOut ?? []];
  const isNamed = (entry: string) => !EVERYTHING.includes(entry);
  const isShut = internet === false || denyOut.includes("0.0.0.0/0");
  const isOpen = allowOut.includes("0.0.0.0/0") || (internet === true && !isShut && allowOut.length === 0);
  const { allow = [], ask = [] } = (isOpen && ceiling.settings.egress) || {};
  const permitted = [...allow, ...ask].map(formatRule);
  const named = (list: "allowOut" | "denyOut") =>
    (network[list] ?? []).filter(isNamed).map((entry) => requireName(entry, list));
  return {
    egress: { allow: [...new Set([...permitted, ...named("allowOut")])], deny: named("denyOut") },
    isShut: isShut && !isOpen,
    settings: { allowInternetAccess: internet ?? undefined, denyOut: network.denyOut ?? undefined },
  };
}
