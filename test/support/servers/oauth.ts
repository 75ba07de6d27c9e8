import { generateKeyPairSync, randomUUID } from "node:crypto";
import Provider, { errors } from "oidc-provider";
import { startUpstream } from "../upstream.ts";

const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";

/**
 * oidc-provider as `oauth.example.test`, with an API at `/api` that gives a live token's scope and refuses any other.
 * Tokens of the client `brief` last four seconds. It exchanges the subject tokens that `accepts` passes.
 */
export async function startOAuth({ revocation = true, accepts = async (_token, _type) => false } = {}) {
  const key = `made up: +&% ${randomUUID()}`;
  const issued: string[] = [];
  const server = await startUpstream({
    host: "oauth.example.test",
    async handler(request, response) {
      if (request.url !== "/api") return provider.callback()(request, response);
      const token = await provider.ClientCredentials.find(request.headers.authorization?.replace("Bearer ", ""));
      response.writeHead(token ? 200 : 401).end(token?.scope);
    },
  });
  const issuer = `https://127.0.0.1:${server.port}`;
  const client = (id: string, method = "client_secret_basic") => ({
    client_id: id,
    client_secret: key,
    token_endpoint_auth_method: method,
    grant_types: ["client_credentials", EXCHANGE],
    scope: "read write",
    redirect_uris: [],
    response_types: [],
  });
  const provider = new Provider(issuer, {
    clients: [client("agent"), client("brief"), client("by-form", "client_secret_post")],
    scopes: ["read", "write", "admin"],
    jwks: {
      keys: [generateKeyPairSync("rsa", { modulusLength: 2048, privateKeyEncoding: { format: "jwk" } }).privateKey],
    },
    ttl: { ClientCredentials: (_context, _token, { clientId }) => (clientId === "brief" ? 4 : 600) },
    features: {
      clientCredentials: { enabled: true },
      devInteractions: { enabled: false },
      revocation: { enabled: revocation, allowedPolicy: () => true },
    },
  });
  provider.on("client_credentials.saved", (token) => issued.push(token.jti));
  provider.registerGrantType(
    EXCHANGE,
    async (context) => {
      const { params, client } = context.oidc;
      if (!(await accepts(params.subject_token, params.subject_token_type))) throw new errors.InvalidGrant();
      const token = new provider.ClientCredentials({ client, scope: params.scope });
      context.body = {
        access_token: await token.save(),
        issued_token_type: "urn:ietf:params:oauth:token-type:access_token",
        token_type: "Bearer",
        expires_in: token.expiration,
      };
    },
    ["subject_token", "subject_token_type", "scope", "audience"],
  );
  const mint = { type: "oauth", issuer, ca: server.caFile, clientId: "agent", scopes: ["read"] };
  return { ...server, key, issued, mint };
}
