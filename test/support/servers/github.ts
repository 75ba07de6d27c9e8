import { generateKeyPairSync, randomBytes } from "node:crypto";
import { text } from "node:stream/consumers";
import { jwtVerify } from "jose";
import { startUpstream } from "../upstream.ts";

const APP = "Iv23made0up";
const INSTALLED = { repositories: ["app", "docs"], permissions: { contents: "write", issues: "read" } };
const INSTALLATION = {
  id: 42,
  account: null,
  repository_selection: "selected",
  access_tokens_url: "https://github.example.test/api/v3/app/installations/42/access_tokens",
  repositories_url: "https://github.example.test/api/v3/installation/repositories",
  html_url: "https://github.example.test/organizations/acme/settings/installations/42",
  app_id: 7,
  app_slug: "agent",
  target_id: 1,
  target_type: "Organization",
  permissions: INSTALLED.permissions,
  events: [],
  created_at: "2026-01-01T00:00:00Z",
  updated_at: "2026-01-01T00:00:00Z",
  single_file_name: null,
  suspended_by: null,
  suspended_at: null,
};

/**
 * A stand-in for GitHub's app endpoints as `github.example.test`, with an app installed on acme/app and acme/docs.
 * `exchanges` has each call to those endpoints, to be checked against GitHub's API description.
 */
export async function startGitHub() {
  const { privateKey, publicKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const live = new Map<string, typeof INSTALLED>();
  const issued: string[] = [];
  const exchanges: object[] = [];
  const isApp = (jwt: string) =>
    jwtVerify(jwt, publicKey, { issuer: APP, algorithms: ["RS256"], requiredClaims: ["iat", "exp"] }).then(
      ({ payload }) => Number(payload.exp) <= Date.now() / 1000 + 600,
      () => false,
    );
  const refusal = (status: number, message: string) => [status, { message, documentation_url: "" }];

  const routes = {
    "get /repos/{owner}/{repo}/installation": async (bearer, _body, owner, name) => {
      if (!(await isApp(bearer))) return refusal(401, "A JSON web token could not be decoded");
      const installed = owner === "acme" && INSTALLED.repositories.includes(name);
      return installed ? [200, INSTALLATION] : refusal(404, "Not Found");
    },
    "post /app/installations/{installation_id}/access_tokens": async (bearer, body, id) => {
      if (!(await isApp(bearer))) return refusal(401, "A JSON web token could not be decoded");
      if (id !== String(INSTALLATION.id)) return refusal(404, "Not Found");
      const grant = { ...INSTALLED, ...body };
      const within = ([name, level]) => [level, "write"].includes(INSTALLED.permissions[name]);
      if (!Object.entries(grant.permissions).every(within)) return refusal(422, "These permissions are not granted");
      const token = `ghs_${randomBytes(18).toString("hex")}`;
      live.set(token, grant);
      issued.push(token);
      return [201, { token, expires_at: new Date(Date.now() + 3_600_000), permissions: grant.permissions }];
    },
    "delete /installation/token": (bearer) => (live.delete(bearer) ? [204] : refusal(401, "Bad credentials")),
  };

  const server = await startUpstream({
    host: "github.example.test",
    async handler(request, response) {
      const bearer = request.headers.authorization?.replace(/^(Bearer|token) /, "") ?? "";
      const sent = JSON.parse((await text(request)) || "null") ?? undefined;
      const asked = `${request.method?.toLowerCase()} ${request.url?.replace("/api/v3", "")}`;
      for (const [route, serve] of Object.entries(routes)) {
        const parts = new RegExp(`^${route.replace(/\{\w+\}/g, "([^/]+)")}$`).exec(asked);
        if (!parts) continue;
        const [status, answer] = await serve(bearer, sent, ...parts.slice(1));
        exchanges.push({ route, sent, status, answer });
        return response.writeHead(status).end(JSON.stringify(answer));
      }
      const grant = live.get(bearer);
      const reachable = grant?.repositories.some((name) => asked === `get /repos/acme/${name}`);
      response
        .writeHead(grant ? (reachable ? 200 : 404) : 401)
        .end(reachable ? JSON.stringify(grant?.permissions) : "");
    },
  });
  const mint = {
    type: "github",
    url: `https://127.0.0.1:${server.port}/api/v3`,
    ca: server.caFile,
    app: APP,
    repositories: ["acme/app"],
    permissions: { contents: "read" },
  };
  return { ...server, key: privateKey.export({ type: "pkcs1", format: "pem" }) as string, issued, exchanges, mint };
}
