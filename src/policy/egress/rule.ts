import { CofferdamError } from "../../errors.ts";
import { printable } from "../../text.ts";
import { REGISTRY_NAMES, type RegistryRule } from "../registries.ts";
import { isLocalhost, looksLikeAddress, typedHost } from "./host.ts";
import { canonicalPath } from "./path.ts";

/** HTTP and HTTPS to a host, inspected. With `methods` or `paths` it is a request rule. */
export interface HostRule {
  /** A canonical name, or `*.` and one. */
  host: string;
  /** Without it, 80 and 443. */
  port?: number;
  /** In upper case. Opening a WebSocket counts as the method `WEBSOCKET`. */
  methods?: string[];
  /** `*` matches within a segment, and `**` any number of segments. */
  paths?: string[];
}

/** Any bytes to one port, relayed unread. */
export interface TcpRule {
  tcp: true;
  host: string;
  port: number;
}

export type EgressRule = HostRule | TcpRule | RegistryRule;

/** A host rule as a policy spells it out. */
export interface HostRuleFields {
  host: string;
  port?: number;
  methods?: string[];
  paths?: string[];
}

const FORMS = "Write HOST, HOST:PORT, 'METHOD HOST/PATH', tcp://HOST:PORT or registry:NAME";

function invalid(text: string, problem: string, fix: string | string[]): CofferdamError {
  return new CofferdamError("policy", `"${printable(text)}" ${problem}`, { fix: [fix].flat().map(printable) });
}

function splitPort(authority: string): [string, string | undefined] {
  const match = /^(\[.*\]|[^:]*):([^:]*)$/.exec(authority);
  return match ? [match[1] ?? "", match[2]] : [authority, undefined];
}

/** A name or a `*.` pattern in its normal spelling. `respell` shows the whole rule around another name. */
export function parseHostPattern(text: string, respell = (name: string) => name): string {
  const wildcard = text.startsWith("*.") ? "*." : "";
  const host = typedHost(text.slice(wildcard.length));
  if (host && !isLocalhost(host)) return wildcard + host;
  if (host || looksLikeAddress(text)) {
    const address = host ? "127.0.0.1" : text.replace(/^\[|\]$/g, "");
    throw invalid(respell(text), host ? "is the sandbox's own loopback, not the host's" : "is an address, not a name", [
      `To reach ${host ? "a port of the host" : "it"}, give it a name in the policy file, and use that name inside:`,
      `egress: { allow: ["${respell("host.internal")}"], pin: { host.internal: "${address}" } }`,
    ]);
  }
  const apex = typedHost(text.replace(/^(?:\.|\*+\.?)/, ""));
  if (apex) throw invalid(text, "is no host pattern", `For every name below it, write ${respell(`*.${apex}`)}`);
  if (text.includes("*")) {
    throw invalid(text, "is no host pattern", "A star stands for the first labels of a domain, as in *.example.test");
  }
  throw invalid(text, "is no host name", FORMS);
}

function parseAuthority(authority: string, scheme = ""): { host: string; port?: number } {
  const [name, digits] = splitPort(authority);
  const host = parseHostPattern(name, (other) => `${scheme}${other}${digits === undefined ? "" : `:${digits}`}`);
  if (digits === undefined) return { host };
  const port = Number(digits);
  if (/^\d+$/.test(digits) && port >= 1 && port <= 65_535) return { host, port };
  throw invalid(authority, "has no valid port", "Give one port from 1 to 65535, and a rule for each further port");
}

function parseMethod(text: string): string {
  if (/^[a-z][a-z-]*$/i.test(text)) return text.toUpperCase();
  throw invalid(text, "is no HTTP method", "List methods such as GET and POST, or leave the list out for all of them");
}

function parsePathPattern(text: string): string {
  const path = canonicalPath(Buffer.from(text.replaceAll(" ", "%20")).toString("latin1"));
  if (!text.startsWith("/")) throw invalid(text, "does not start with a slash", `Write /${text}`);
  if (/[?#]/.test(text)) throw invalid(text, "has a query, which rules never see", `Write ${text.split(/[?#]/)[0]}`);
  if (!path) throw invalid(text, "is no path", "Write a percent sign as %25, and control characters as escapes");
  if (/[{}]/.test(text)) throw invalid(text, "has braces, which are no wildcard", "Use *, or list each path");
  if (/\/(?:\.|%2e){1,2}(?:\/|$)/i.test(text)) throw invalid(text, "has a dot segment", `Write ${path}`);
  if (/[^/]\*\*|\*\*[^/]/.test(path)) {
    throw invalid(text, "has ** inside a segment", "Use * within a segment, and /** for everything below a path");
  }
  return path;
}

function refuseUrl(text: string): void {
  const [, scheme, authority = "", path = ""] =
    /^([a-z][a-z\d+.-]*):\/\/(?:[^/]*@)?([^/?#]*)([^?#]*)/i.exec(text) ?? [];
  if (!scheme) return;
  const web = /^(?:http|ws)(s?)$/i.exec(scheme);
  const [name, port] = splitPort(authority);
  // The message leaves out a password or a query that came with the URL.
  const shown = `${scheme}://${authority}`;
  if (!web) throw invalid(shown, "is a URL, not a host", `For other protocols write tcp://${name}:${port ?? "PORT"}`);
  parseAuthority(authority);
  const below = path.length > 1 ? `, or ${authority}${path.replace(/\/$/, "")}/** for that path alone` : "";
  throw invalid(shown, "is a URL, not a rule", `Write ${authority}${below}`);
}

/** Checks a rule's fields and gives them their normal spelling. */
export function toHostRule({ host, port, methods, paths }: HostRuleFields): HostRule {
  refuseUrl(host);
  if (host.includes("/")) throw invalid(host, "is no host name", "Put paths under `paths`");
  if (port !== undefined && host.includes(":")) throw invalid(host, "has a port already", "Leave out `port`");
  return {
    ...parseAuthority(port === undefined ? host : `${host}:${port}`),
    ...(methods && { methods: [...new Set(methods.map(parseMethod))] }),
    ...(paths && { paths: [...new Set(paths.map(parsePathPattern))] }),
  };
}

/** `[METHOD,METHOD ]HOST[:PORT][/PATH[ /PATH]...]` */
export function parseHostRule(text: string): HostRule {
  const [, methods, target = "", more = ""] = /^(?:([a-z][a-z,-]*) +(?!\/))?(\S+)((?: +\/\S*)*)$/i.exec(text) ?? [];
  if (!target) throw invalid(text, "is no rule", FORMS);
  refuseUrl(target);
  const slash = target.search(/\/|$/);
  if (/^[^:]*,/.test(target.slice(0, slash))) throw invalid(text, "names several hosts", "Give each a rule of its own");
  const paths = `${target.slice(slash)}${more}`.split(" ").filter(Boolean);
  const rule = toHostRule({ host: target.slice(0, slash), methods: methods?.split(",") });
  if (paths.length === 0) return rule;
  if (!methods && paths.join() === "/") {
    const host = formatRule(rule);
    throw invalid(text, "could mean the host or its root path", `Write ${host}, or 'GET ${host}/' for that path alone`);
  }
  return { ...rule, paths: [...new Set(paths.map(parsePathPattern))] };
}

/**
 * Reads the text form of a rule, as `--allow` takes it.
 *
 * @example
 * parseRule("GET api.github.com/repos/acme/app/**");
 */
export function parseRule(input: string): EgressRule {
  const text = input.trim();
  const preset = /^registry: *(\D.*)$/i.exec(text)?.[1]?.toLowerCase();
  if (preset) {
    const registry = REGISTRY_NAMES.find((name) => name === preset);
    if (!registry) throw invalid(text, "names no registry preset", `Choose from ${REGISTRY_NAMES.join(", ")}`);
    return { registry };
  }
  const authority = /^tcp:\/\/(.*?)\/?$/i.exec(text)?.[1];
  if (authority === undefined) return parseHostRule(text);
  const { host, port } = parseAuthority(authority, "tcp://");
  if (port === undefined) throw invalid(text, "has no port", `Write tcp://${host}:PORT`);
  return { tcp: true, host, port };
}

/** The text form of a rule. That of a registry rule leaves out its address and package lists. */
export function formatRule(rule: EgressRule): string {
  if ("registry" in rule) return `registry:${rule.registry}`;
  if ("tcp" in rule) return `tcp://${rule.host}:${rule.port}`;
  const methods = rule.methods ? `${rule.methods.join(",")} ` : "";
  return `${methods}${rule.host}${rule.port ? `:${rule.port}` : ""}${rule.paths?.join(" ") ?? ""}`;
}
