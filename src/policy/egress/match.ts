import type { Destination, HttpRequest } from "../ports.ts";
import { hostMatches } from "./host.ts";
import { pathMayMatch, pathSurelyMatches } from "./path.ts";
import type { HostRule, TcpRule } from "./rule.ts";

/** Many frameworks run the method that one of these names, in place of the request's own. */
const OVERRIDE_HEADERS = ["x-http-method-override", "x-http-method", "x-method-override"];

/**
 * Every method that a server could take the request to have. A WebSocket carries anything in both directions, so it
 * is not the `GET` that opens it.
 */
export function methodsOf({ method, headers, search }: HttpRequest): string[] {
  const methods = [headers["sec-websocket-key"] === undefined || method !== "GET" ? method : "WEBSOCKET"];
  for (const name of OVERRIDE_HEADERS) {
    const value = headers[name];
    if (value !== undefined) methods.push(...String(value).split(","));
  }
  if (search.length > 8) methods.push(...new URLSearchParams(search).getAll("_method"));
  return methods.length === 1 ? methods : [...new Set(methods.map((name) => name.trim().toUpperCase()))];
}

/** Whether the rule looks at more than the destination. */
export function isRequestRule(rule: HostRule | TcpRule): boolean {
  return !("tcp" in rule) && (rule.methods !== undefined || rule.paths !== undefined);
}

/**
 * Whether a rule that grants something covers a request, however a server reads it. Given only a destination, it says
 * whether the rule covers any request there.
 */
export function matches(rule: HostRule | TcpRule, subject: HttpRequest | Destination): boolean {
  const port = rule.port === undefined ? subject.port === 443 || subject.port === 80 : rule.port === subject.port;
  if (!port || !hostMatches(rule.host, subject.host)) return false;
  if ("tcp" in rule || !("method" in subject)) return true;
  const { methods, paths } = rule;
  return (
    (!methods || methodsOf(subject).every((method) => methods.includes(method))) &&
    (!paths || paths.some((pattern) => pathSurelyMatches(pattern, subject.path)))
  );
}

/** Whether a `deny` rule covers a request as any server might read it, or all of a destination. No port means all. */
export function forbids(rule: HostRule | TcpRule, subject: HttpRequest | Destination): boolean {
  if ((rule.port ?? subject.port) !== subject.port || !hostMatches(rule.host, subject.host)) return false;
  if ("tcp" in rule || !isRequestRule(rule)) return true;
  if (!("method" in subject)) return false;
  const { methods, paths } = rule;
  return (
    (!methods || [subject.method, ...methodsOf(subject)].some((method) => methods.includes(method))) &&
    (!paths || paths.some((pattern) => pathMayMatch(pattern, subject.path)))
  );
}
