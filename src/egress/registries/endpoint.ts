/** What every preset enforces alike. An ecosystem's own file only says which paths are downloads, and of what. */
import { unescape as decodeComponent } from "node:querystring";
import { CofferdamError } from "../../errors.ts";
import type { HttpRequest } from "../../policy/ports.ts";
import { bareHost, guestUrl, type Source } from "./preset.ts";
import type { RegistryEndpoint, Verdict } from "./types.ts";

/** Others are dropped: a method override would act with the user's token, and a foreign token names another account. */
const FORWARDED = [
  "accept",
  "accept-encoding",
  "cache-control",
  "if-modified-since",
  "if-none-match",
  "if-range",
  "range",
  "user-agent",
];

/** Far above any real package's path. It bounds the patterns' work, and what one request can carry out. */
const MAX_PATH = 1024;

/** Anything shorter is a name, a filler or a setting, such as `test`, whose scrubbing would damage packages. */
const SHORTEST_SECRET = 12;

/** Why a package is refused, if it is. */
export type PackageFilter = (name: string) => string | undefined;

/** One endpoint for each origin among the sources. */
export function endpointsOf(registry: string, sources: Source[], filter: PackageFilter): RegistryEndpoint[] {
  const origins = new Map(sources.map(({ url }) => [url.origin, url]));
  return [...origins].map(([origin, url]) => {
    const here = sources.filter((source) => source.url.origin === origin);
    // Where one tree lies inside another, the inner one's paths and token apply.
    here.sort((a, b) => b.url.pathname.length - a.url.pathname.length);
    const secure = url.protocol === "https:";
    const port = Number(url.port) || (secure ? 443 : 80);
    return {
      host: guestUrl(url).hostname,
      port,
      secure,
      upstream: { host: bareHost(url), port },
      ca: [...new Set(here.flatMap((source) => source.ca ?? []))],
      secrets: here.flatMap(secretsOf),
      judge: (request) => judge(registry, here, filter, request),
    };
  });
}

function secretsOf({ url, credentials = {} }: Source): string[] {
  return Object.values(credentials).flatMap((value) => {
    if (/[^ -~]/.test(value)) {
      throw new CofferdamError("egress", `the token for ${url.host} holds a character that no header can carry`, {
        fix: "Correct it in your package manager's settings.",
      });
    }
    const token = value.replace(/^(Basic|Bearer) /, "");
    // A token may stand in either half of a login.
    const [user = "", ...rest] = value.startsWith("Basic ") ? Buffer.from(token, "base64").toString().split(":") : [];
    const whole = token === value || token.length >= SHORTEST_SECRET ? [] : [value];
    return [...whole, ...[token, rest.join(":") || user].filter(({ length }) => length >= SHORTEST_SECRET)];
  });
}

function judge(registry: string, sources: Source[], filter: PackageFilter, request: HttpRequest): Verdict {
  const fix = "For anything but downloads, add a rule for the host itself.";
  const refuse = (what: string) => ({ refused: `the ${registry} preset is read-only: ${what}`, fix });
  if (request.method !== "GET" && request.method !== "HEAD") return refuse(`it refuses ${request.method}`);
  if (request.hasBody) return refuse("it refuses a request body");
  if (request.search) return refuse("it refuses a query");
  if (request.headers.upgrade) return refuse("it refuses an upgrade");

  const path = decodeComponent(request.path);
  const plain = path.length <= MAX_PATH && !/\/\.\.?(\/|$)|\/\//.test(path);
  let refusal: Verdict | undefined;
  for (const source of plain ? sources : []) {
    const root = decodeComponent(source.url.pathname);
    if (request.secure !== (source.url.protocol === "https:") || !path.startsWith(root)) continue;
    const found = source.locate(path.slice(root.length));
    if (!found) continue;
    if ("refused" in found) {
      refusal ??= found;
      continue;
    }
    const refused = found.package && filter(found.package);
    if (refused) return { ...found, refused, fix: `Change the lists of the policy's ${registry} rule.` };
    if ("answer" in found) return found;
    const kept = Object.entries(request.headers).filter(([name]) => FORWARDED.includes(name));
    const { host } = source.realHost?.(request) ? source.url : guestUrl(source.url);
    return { ...found, headers: { ...Object.fromEntries(kept), host, ...source.credentials } };
  }
  return refusal ?? refuse("this is not the path of one of the registry's downloads");
}
