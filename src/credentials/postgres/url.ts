/** A connection URL as a credential's source, such as `DATABASE_URL`. No message quotes it. */
import { CofferdamError } from "../../errors.ts";
import type { Destination } from "../../policy/ports.ts";

/** These name the host's files, another server or a secret, or ask for a login that the gateway does not offer. */
const NOT_FOR_INSIDE =
  /^(?:host|hostaddr|port|user|dbname|service|require_auth|channel_binding|gss.*|.*pass.*|.*secret.*|scram.*|ssl(?!mode$).+)$/;

export interface ConnectionUrl {
  url: URL;
  user?: string;
  password: string;
  database?: string;
}

export const isUrl = (secret: string) => /^postgres(?:ql)?(?:\+\w+)?:\/\//i.test(secret);

export function readUrl(text: string): ConnectionUrl {
  const fix = "Write postgresql://ROLE:PASSWORD@HOST/DATABASE, with any of %/?#@ in the password percent-encoded";
  try {
    const url = new URL(text);
    // The end of the password would be taken for something that the sandbox may see.
    if (`${url.pathname}${url.search}${url.hash}`.includes("@")) throw new URIError("a stray @");
    const part = (query: string, written: string) =>
      url.searchParams.get(query) || decodeURIComponent(written) || undefined;
    const password = part("password", url.password);
    if (password)
      return { url, password, user: part("user", url.username), database: part("dbname", url.pathname.slice(1)) };
  } catch {
    throw new CofferdamError("credential", "its URL cannot be read", { fix });
  }
  throw new CofferdamError("credential", "its URL has no password", { fix });
}

/** The same URL with the placeholder as its password, and the host by which the sandbox knows the server. */
export function standInUrl(
  { url }: ConnectionUrl,
  inside: { user: string; placeholder: string; database?: string; host?: Destination },
): string {
  const { user, placeholder, database = "", host } = inside;
  const query = [...url.searchParams].filter(([name]) => !NOT_FOR_INSIDE.test(name));
  if (query.some(([name, value]) => name === "sslmode" && value.startsWith("verify"))) {
    query.push(["sslrootcert", "/etc/ssl/cofferdam-ca.pem"]);
  }
  const search = query.map((pair) => pair.map(encodeURIComponent).join("=")).join("&");
  const at = host ? `${host.host}:${host.port}` : url.host;
  const path = `/${encodeURIComponent(database)}${search && `?${search}`}`;
  return `${url.protocol}//${encodeURIComponent(user)}:${placeholder}@${at}${path}`;
}
