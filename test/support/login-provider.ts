import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";
import { startUpstream } from "./upstream.ts";

export const CLIENT_SECRET = "made-up client secret: +&%";

/**
 * oidc-provider as `login.example.test`. It replaces a refresh token at each use, and ends the login if one is used
 * twice. Its `/me` knows a live access token. The client `cli` is public, and `confidential` and `by-form` are not.
 */
export async function startLoginProvider({ lifetime = 600 } = {}) {
  const server = await startUpstream({
    host: "login.example.test",
    async handler(request, response) {
      // Some agents' providers take the refresh as JSON. oidc-provider reads a body that has been parsed for it.
      if (request.headers["content-type"] === "application/json") {
        const body = JSON.parse(Buffer.concat(await request.toArray()).toString());
        Object.assign(request, { body }).headers["content-type"] = "application/x-www-form-urlencoded";
        jsonRequests++;
      }
      provider.callback()(request, response);
    },
  });
  let jsonRequests = 0;
  const client = (id: string, method: string) => ({
    client_id: id,
    token_endpoint_auth_method: method,
    ...(method !== "none" && { client_secret: CLIENT_SECRET }),
    grant_types: ["authorization_code", "refresh_token"],
    redirect_uris: ["https://cli.example.test/callback"],
  });
  const issuer = `https://127.0.0.1:${server.port}`;
  const provider = new Provider(issuer, {
    clients: [
      client("cli", "none"),
      client("confidential", "client_secret_basic"),
      client("by-form", "client_secret_post"),
    ],
    jwks: {
      keys: [generateKeyPairSync("rsa", { modulusLength: 2048, privateKeyEncoding: { format: "jwk" } }).privateKey],
    },
    findAccount: (_context, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    rotateRefreshToken: true,
    clockTolerance: 0,
    ttl: { AccessToken: lifetime, RefreshToken: 3600, Grant: 3600, IdToken: 3600 },
    features: { devInteractions: { enabled: false } },
  });
  const issued: string[] = [];
  for (const kind of ["access_token", "refresh_token"]) provider.on(`${kind}.saved`, ({ jti }) => issued.push(jti));

  /** What a finished login leaves with its client. */
  async function logIn(clientId = "cli") {
    const [accountId, scope] = ["user-1", "openid offline_access"];
    const grant = new provider.Grant({ accountId, clientId });
    grant.addOIDCScope(scope);
    const client = await provider.Client.find(clientId);
    const shared = { accountId, client, scope, grantId: await grant.save(), gty: "authorization_code" };
    return {
      access_token: await new provider.AccessToken(shared).save(),
      refresh_token: await new provider.RefreshToken(shared).save(),
    };
  }
  return {
    ...server,
    /** Every access and refresh token so far. */
    issued,
    logIn,
    settings: { tokenUrl: `${issuer}/token`, ca: server.caFile, clientId: "cli" },
    refreshes: () => server.requests.filter(({ url }) => url === "/token").length,
    jsonRequests: () => jsonRequests,
    accepts: async (token: string) => (await provider.AccessToken.find(token)) !== undefined,
    revoke: async (token: string) => (await provider.AccessToken.find(token)).destroy(),
  };
}
