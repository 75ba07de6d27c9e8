/** The places in a request where a credential can travel. */
import type { Credential } from "../policy/credentials/index.ts";
import type { HttpRequest } from "../policy/ports.ts";

/** The headers in which a placeholder is swapped without being named in the policy. */
export const CREDENTIAL_HEADERS: ReadonlySet<string> = new Set([
  "authorization",
  "api-key",
  "apikey",
  "x-api-key",
  "x-apikey",
  "x-api-token",
  "x-auth-key",
  "x-auth-token",
  "x-access-token",
  "x-goog-api-key",
  "x-vault-token",
  "x-consul-token",
  "x-nuget-apikey",
  "x-jfrog-art-api",
  "x-functions-key",
  "x-subscription-token",
  "x-rapidapi-key",
  "xi-api-key",
  "dd-api-key",
  "dd-application-key",
  "ocp-apim-subscription-key",
  "private-token",
  "job-token",
  "deploy-token",
  "circle-token",
]);

/** These match names without their punctuation and case, since servers read `X_Api_Key` as `x-api-key`. */
const KEY_NAME =
  /(?:api|app|application|access|auth|oauth|bearer|secret|private|session|subscription|id|refresh|job)(?:key|token)$|(?:authorization|authentication|secret|password)$|^x?(?:auth|token|key|jwt)$/;
const KEY_PARAMETER = /^(?:sig|xamzcredential|awsaccesskeyid|xgoogcredential|googleaccessid)$/;
const KEY_COOKIE = /sess|token|auth|key|jwt|secret|passw|credential|remember|sid$/;
/** A browser cannot set headers on a WebSocket, so some services take the key as a subprotocol. */
const KEY_PROTOCOL = /api[-_.]?key|bearer|token|authorization/i;

function bare(name: string): string {
  return name.toLowerCase().replace(/[^a-z\d]/g, "");
}

const BARE_HEADERS = new Set([...CREDENTIAL_HEADERS].map(bare));

export function isKeyName(name: string): boolean {
  return KEY_NAME.test(bare(name)) || BARE_HEADERS.has(bare(name));
}

/** What the credentials bound to a host say about requests to it. Names are in lower case. */
export interface Carriage {
  /** Headers that the policy names as carrying a credential. */
  named: string[];
  /** Names that may carry values of the workload's own. */
  allowed: ReadonlySet<string>;
  /** Whether a value is a placeholder, which opens nothing where it is not swapped. */
  isPlaceholder(value: string): boolean;
}

export function allowedForeign(bound: readonly { credential: Credential }[]): Carriage["allowed"] {
  return new Set(bound.flatMap(({ credential }) => credential.allowForeign ?? []).map((name) => name.toLowerCase()));
}

export function allowsCookie(allowed: Carriage["allowed"], name: string): boolean {
  return allowed.has("cookie") || allowed.has(name.toLowerCase());
}

export interface Carrier {
  kind: "header" | "query parameter" | "cookie";
  name: string;
}

function cookiesOf({ headers }: HttpRequest): { name: string; pair: string }[] {
  const pairs = [headers.cookie ?? []].flat().flatMap((line) => line.split(";"));
  return pairs.map((pair) => ({ name: pair.split("=", 1)[0]?.trim() ?? "", pair: pair.trim() }));
}

/** Where a request carries someone else's key, outside the headers in which placeholders are swapped. */
export function findForeign(request: HttpRequest, { named, allowed, isPlaceholder }: Carriage): Carrier | undefined {
  const isForeign = (name: string, value: string) =>
    value !== "" && !allowed.has(name.toLowerCase()) && !isPlaceholder(value);
  for (const [name, values] of Object.entries(request.headers)) {
    if (CREDENTIAL_HEADERS.has(name) || named.includes(name)) continue;
    const carries =
      isKeyName(name) ||
      named.some((other) => bare(other) === bare(name)) ||
      (name === "sec-websocket-protocol" && KEY_PROTOCOL.test(String(values)));
    if (carries && [values].flat().some((value) => isForeign(name, value))) return { kind: "header", name };
  }
  // Some servers also part parameters at a semicolon, and read `key[]` and `key[0]` as `key`.
  for (const [name, value] of new URLSearchParams(request.search.replaceAll(";", "&"))) {
    const stem = name.split("[", 1)[0] ?? "";
    // A signed address gives its key as KEY/SCOPE.
    const key = bare(stem) === "xamzcredential" ? value.split("/", 1)[0] || value : value;
    if ((isKeyName(stem) || KEY_PARAMETER.test(bare(stem))) && isForeign(name, key)) {
      return { kind: "query parameter", name };
    }
  }
  const cookie = cookiesOf(request).find(
    ({ name, pair }) => KEY_COOKIE.test(bare(name)) && isForeign(name, pair.slice(pair.indexOf("=") + 1)),
  );
  return cookie && !allowed.has("cookie") ? { kind: "cookie", name: cookie.name } : undefined;
}

/**
 * The headers with only the cookies that the policy allows. A cookie of any name could be a login, yet clients return
 * load balancers' cookies unasked, so refusing those would break them.
 */
export function withoutCookies(request: HttpRequest, { allowed }: Carriage): HttpRequest["headers"] {
  const { cookie, ...headers } = request.headers;
  if (cookie === undefined || allowed.has("cookie")) return { ...request.headers };
  const kept = cookiesOf(request).filter(({ name }) => allowsCookie(allowed, name));
  return kept.length > 0 ? { ...headers, cookie: kept.map(({ pair }) => pair).join("; ") } : headers;
}
