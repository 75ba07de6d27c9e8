/** The remote MCP servers that a policy names. Naming one opens no egress. */

import * as z from "zod/mini";
import { CofferdamError } from "../errors.ts";
import { hostMatches } from "./egress/host.ts";
import { canonicalPath } from "./egress/path.ts";
import { type EgressRule, formatRule, parseHostPattern, toHostRule } from "./egress/rule.ts";
import { NAME, NO_NAME } from "./fields.ts";
import type { Destination } from "./ports.ts";

export interface RemoteMcpServer extends Destination {
  secure: boolean;
  /** Canonical, and without a slash at its end. */
  path: string;
  /** As `sortedQuery` gives it. */
  query: string;
  /** Patterns of the paths on its host that are not the server's, and are left to the egress rules. */
  otherPaths: string[];
}

export const withoutEndSlash = (path: string) => path.replace(/\/$/, "");

export function sortedQuery(search: string): string {
  const parameters = new URLSearchParams(search);
  parameters.sort();
  return parameters.toString();
}

const server = z.union([z.string(), z.strictObject({ url: z.string(), otherPaths: z.optional(z.array(z.string())) })], {
  error: "expected a URL, or { url, otherPaths }\nA stdio server is not named here: run it with cofferdam mcp wrap.",
});

function toServer(written: z.output<typeof server>): RemoteMcpServer {
  const { url: text, otherPaths = [] } = typeof written === "string" ? { url: written } : written;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const path = url && canonicalPath(url.pathname);
  if (!url || !path || !/^https?:$/.test(url.protocol) || url.hostname.includes("*")) {
    throw new CofferdamError("policy", "expected a URL", { fix: "Write one such as https://mcp.example.com/mcp" });
  }
  if (url.username || url.password) {
    throw new CofferdamError("policy", "the URL holds a login", { fix: "Bind it under credentials." });
  }
  const secure = url.protocol === "https:";
  const host = parseHostPattern(url.hostname);
  return {
    ...{ host, port: Number(url.port) || (secure ? 443 : 80), secure },
    ...{ path: withoutEndSlash(path), query: sortedQuery(url.search) },
    otherPaths: toHostRule({ host, paths: otherPaths }).paths ?? [],
  };
}

const fields = z.record(z.string().check(z.regex(NAME, NO_NAME)), server);

const servers = z.transform((input: z.output<typeof fields>, context) => {
  const byName: Record<string, RemoteMcpServer> = {};
  const places = new Map<string, string>();
  for (const [name, written] of Object.entries(input)) {
    try {
      const parsed = toServer(written);
      const place = JSON.stringify([parsed.host, parsed.port, parsed.path, parsed.query]);
      if (places.has(place))
        throw new CofferdamError("policy", `has the URL of ${places.get(place)}`, { fix: "Keep one." });
      places.set(place, name);
      byName[name] = parsed;
    } catch (error) {
      if (!(error instanceof CofferdamError)) throw error;
      context.issues.push({ code: "custom", message: error.message, input: written, path: [name] });
    }
  }
  return byName;
});

/** The value of a policy's `mcp` key. */
export const mcpSchema = z.prefault(z.pipe(fields, servers), {});
export type McpInput = z.input<typeof fields>;
export type McpPolicy = z.output<typeof mcpSchema>;

/** Refuses a `tcp://` rule under which calls would reach a named server unread. */
export function checkMcpTunnel(mcp: McpPolicy, rule: EgressRule): void {
  if (!("tcp" in rule)) return;
  for (const [name, { host, port }] of Object.entries(mcp)) {
    if (!hostMatches(rule.host, host) || ![port, 80, 443].includes(rule.port)) continue;
    throw new CofferdamError("policy", `${formatRule(rule)} would let calls get around the gate of mcp.${name}`, {
      fix: `Bytes under a tcp:// rule are relayed unread. Allow ${formatRule({ host, port })} instead`,
    });
  }
}
