import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import { type MintOf, serviceUrl } from "../../policy/credentials/minters.ts";
import { readCa } from "../sources.ts";
import { below, callService, clientLogin } from "./http.ts";
import { sealer, unseal } from "./sealed.ts";
import type { Lease, MintContext, Minter } from "./types.ts";

/** How long a token is used whose server does not say when it expires. */
const ASSUMED_SECONDS = 300;

const metadataSchema = z.object({
  issuer: z.string(),
  token_endpoint: serviceUrl,
  revocation_endpoint: z.optional(serviceUrl),
  token_endpoint_auth_methods_supported: z.optional(z.array(z.string())),
});
const tokenSchema = z.object({
  access_token: z.string().check(z.minLength(1)),
  refresh_token: z.nullish(z.string()),
  expires_in: z.nullish(z.coerce.number().check(z.positive())),
});

type Settings = MintOf<"oauth">;

/** The client credentials grant of RFC 6749, or the token exchange of RFC 8693. */
export function createMinter(mint: Settings, context: MintContext): Minter {
  return {
    async mint() {
      const client = await connect(mint, context);
      const { scopes, audience, resource } = mint;
      const seal = await sealer(client.key);
      const asked = Date.now();
      const grant = { ...(await grantOf(mint, context)), scope: scopes?.join(" "), audience, resource };
      const reply = await client.post(client.metadata.token_endpoint, grant);
      const token = reply.json(tokenSchema, "Check the client's id and secret, and the grants and scopes it may use.");
      const secrets = [token.access_token, ...(token.refresh_token ? [token.refresh_token] : [])];
      // Servers count from the last whole second.
      const expiresAt = asked + ((token.expires_in ?? ASSUMED_SECONDS) - 1) * 1000;
      const lease: Lease = { secret: token.access_token, secrets, expiresAt };

      if (client.metadata.revocation_endpoint) {
        const deadBy = token.expires_in && !token.refresh_token ? Date.now() + token.expires_in * 1000 : undefined;
        return { ...lease, record: seal(secrets, deadBy), revoke: () => client.revoke(secrets) };
      }
      if (token.expires_in) return lease;
      throw new CofferdamError("credential", `tokens from ${mint.issuer} neither expire nor can be revoked`, {
        fix: "Give this client's tokens a lifetime at the provider.",
      });
    },
    async reclaim(record) {
      const tokens = await unseal(record, context.key);
      if (tokens.length > 0) await (await connect(mint, context)).revoke(tokens);
    },
  };
}

async function grantOf({ exchange, issuer }: Settings, context: MintContext): Promise<Record<string, string>> {
  if (!exchange) return { grant_type: "client_credentials" };
  const own = exchange.subject === "identity";
  return {
    grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
    subject_token: await (own ? context.identity(issuer) : context.read(exchange.subject)),
    subject_token_type: exchange.subjectType ?? `urn:ietf:params:oauth:token-type:${own ? "jwt" : "access_token"}`,
  };
}

async function connect(mint: Settings, context: MintContext) {
  const [key, ca] = await Promise.all([context.key(), readCa(mint.ca)]);
  const metadata = await discover(mint.issuer, ca);
  const offersBasic = metadata.token_endpoint_auth_methods_supported?.includes("client_secret_basic") ?? true;
  const inHeader = mint.clientAuth ? mint.clientAuth === "basic" : offersBasic;
  const basic = clientLogin(mint.clientId, key);

  const post = (endpoint: string, fields: Record<string, string | undefined>) => {
    const form = new URLSearchParams(inHeader ? {} : { client_id: mint.clientId, client_secret: key });
    for (const [name, value] of Object.entries(fields)) if (value) form.set(name, value);
    return callService("the OAuth server", new URL(endpoint), {
      method: "POST",
      headers: {
        accept: "application/json",
        "content-type": "application/x-www-form-urlencoded",
        ...(inHeader && { authorization: `Basic ${basic}` }),
      },
      body: form.toString(),
      ca,
      secrets: [key, basic, fields.subject_token ?? "", fields.token ?? ""],
    });
  };
  const revoke = async (tokens: string[]) => {
    const endpoint = metadata.revocation_endpoint;
    const fix = "The token lasts until it expires, unless you revoke it at the provider.";
    if (!endpoint) throw new CofferdamError("credential", `${mint.issuer} no longer offers revocation`, { fix });
    const replies = await Promise.all(tokens.map((token) => post(endpoint, { token })));
    for (const reply of replies) if (reply.status >= 300) throw reply.failure(fix);
  };
  return { key, metadata, post, revoke };
}

/** OpenID Connect's document, or else that of RFC 8414, which puts the issuer's path last. */
async function discover(issuer: string, ca: string[]): Promise<z.output<typeof metadataSchema>> {
  const get = (url: URL) => callService("the OAuth server", url, { ca, secrets: [] });
  const trimmed = (text: string) => text.replace(/\/$/, "");
  let reply = await get(below(issuer, ".well-known/openid-configuration"));
  if (reply.status === 404) {
    reply = await get(new URL(`/.well-known/oauth-authorization-server${trimmed(new URL(issuer).pathname)}`, issuer));
  }
  const metadata = reply.json(metadataSchema, "Check `issuer`: it must publish its endpoints, and they must be https.");
  if (trimmed(metadata.issuer) === trimmed(issuer)) return metadata;
  throw new CofferdamError("credential", `${issuer} describes another issuer, ${JSON.stringify(metadata.issuer)}`, {
    fix: "If that is the one you mean, put it under `issuer`.",
  });
}
