import { isIP } from "node:net";
import { domainToASCII } from "node:url";

const NAME = /^(?=.{1,253}$)(?:[a-z\d_-]{1,63}\.)*[a-z\d_-]{1,63}$/;
/** Resolvers read `127.1`, `2130706433` and `0x7f.1` as addresses. */
const ENDS_IN_NUMBER = /(?:^|\.)(?:\d+|0x[\da-f]*)$/;

/** The one spelling of a name that is already ASCII, or undefined for what is no host name. */
export function canonicalHost(text: string): string | undefined {
  const name = text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase()).replace(/\.$/, "");
  return NAME.test(name) && !ENDS_IN_NUMBER.test(name) ? name : undefined;
}

/** As `canonicalHost`, for a name that a person typed, which may be international. */
export function typedHost(text: string): string | undefined {
  // The URL parser behind domainToASCII would also decode escapes and drop whatever follows a delimiter.
  if (!/^[\w.\P{ASCII}-]+$/u.test(text)) return undefined;
  return canonicalHost(/\P{ASCII}/u.test(text) ? domainToASCII(text) : text);
}

/** Whether text that is no host name was meant as an IP address or a range. */
export function looksLikeAddress(text: string): boolean {
  return isIP(text.replace(/^\[|\]$/g, "")) !== 0 || ENDS_IN_NUMBER.test(text.toLowerCase().replace(/\.$/, ""));
}

/** Names that always mean the sandbox's own loopback. */
export function isLocalhost(host: string): boolean {
  return host === "localhost" || host.endsWith(".localhost");
}

/** `*.example.test` matches every name below it, at any depth, and not the apex. */
export function hostMatches(pattern: string, host: string): boolean {
  return pattern.startsWith("*.") ? host.endsWith(pattern.slice(1)) : pattern === host;
}
