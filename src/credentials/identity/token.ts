import { SignJWT } from "jose";
import { CofferdamError } from "../../errors.ts";
import { unsignedJwt } from "../placeholder.ts";
import type { RunIdentity, Supply, SupplyContext } from "../supply.ts";
import { ALGORITHM, CLOCK_SKEW_MS, type SigningKey, signingKey, TOKEN_LIFETIME_MS } from "./keys.ts";

const DEFAULT_ISSUER = "spiffe://cofferdam.internal";
/** Each costs a search of every response, and under a wildcard the workload makes up the origins. */
const MOST_TOKENS = 256;

/** The issuer that verifiers know this machine by. Its host is the SPIFFE trust domain. */
function issuer(): { name: string; trustDomain: string } {
  const name = process.env.COFFERDAM_ISSUER || DEFAULT_ISSUER;
  const trustDomain = URL.parse(name)?.hostname.toLowerCase() ?? "";
  if (/^[a-z\d._-]+$/.test(trustDomain)) return { name, trustDomain };
  throw new CofferdamError("credential", "$COFFERDAM_ISSUER is no URL with a host name", {
    fix: "Give one such as https://sandboxes.example.test, or unset it",
  });
}

/** SPIFFE allows few characters and no `%`. Others become `_` and hex, in a way that no two names share. */
function segment(name: string): string {
  const escaped = /^\.+$/.test(name) ? /\./g : /[^\w.-]|_(?=[\da-f]{2})/gu;
  return name.replace(escaped, (character) => Buffer.from(character).toString("hex").replace(/../g, "_$&"));
}

export function subjectOf({ tenant, agent, task, run }: RunIdentity, trustDomain: string): string {
  const parts = Object.entries({ tenant, agent, task, run });
  return `spiffe://${trustDomain}${parts.map(([kind, name]) => (name ? `/${kind}/${segment(name)}` : "")).join("")}`;
}

/** A short-lived JWT that says who this run is, to one audience. */
export async function signIdentity(identity: RunIdentity, audience: string, key?: SigningKey): Promise<string> {
  const { tenant, agent, task, run } = identity;
  const { name, trustDomain } = issuer();
  const jwk = key ?? (await signingKey());
  const now = Math.floor(Date.now() / 1000);
  return new SignJWT({ tenant, agent, task, run })
    .setProtectedHeader({ alg: ALGORITHM, typ: "JWT", kid: jwk.kid })
    .setIssuer(name)
    .setSubject(subjectOf(identity, trustDomain))
    .setAudience(audience)
    .setIssuedAt(now)
    .setExpirationTime(now + TOKEN_LIFETIME_MS / 1000)
    .setJti(crypto.randomUUID())
    .sign(jwk);
}

/** The run's identity as a credential. Without `audience`, each token is good only at the origin that it is sent to. */
export async function openIdentity(audience: string | undefined, context: SupplyContext): Promise<Supply> {
  issuer();
  await signingKey();
  const issued = new Set<{ audience: string; kid: string; at: number; token: string }>();
  return {
    placeholder: unsignedJwt(),
    async value({ host, port }) {
      const wanted = audience ?? new URL(`https://${host}:${port}`).origin;
      const key = await signingKey();
      for (const entry of issued) {
        const age = Date.now() - entry.at;
        if (entry.audience === wanted && entry.kid === key.kid && age < TOKEN_LIFETIME_MS / 2) return entry.token;
        if (age < TOKEN_LIFETIME_MS + CLOCK_SKEW_MS) continue;
        issued.delete(entry);
        context.secrets.forget(entry.token);
      }
      const token = await signIdentity(context.identity, wanted, key);
      if (issued.size >= MOST_TOKENS) {
        throw new CofferdamError("credential", `the run has ${MOST_TOKENS} identity tokens alive`, {
          fix: "Give the credential an `audience`, so that one token serves all its hosts",
        });
      }
      context.secrets.add(token);
      issued.add({ audience: wanted, kid: key.kid, at: Date.now(), token });
      return token;
    },
  };
}
