import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startOAuth } from "../../support/servers/oauth.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { startUpstream } from "../../support/upstream.ts";
import { callWith, minterOf, mintWith } from "./support.ts";

let server;
beforeAll(async () => {
  const known = () => [`identity for ${server.mint.issuer} jwt`, "a person's token access_token"];
  server = await startOAuth({ accepts: async (token, type) => known().includes(`${token} ${type.split(":").pop()}`) });
});
afterAll(() => server.close());
const use = ({ secret }) => callWith(secret, server, "/api");
const subjectFile = (text) => `file:${join(directoryWith({ subject: text }), "subject")}`;

test.for([
  ["client credentials", () => ({})],
  ["a secret in the form", () => ({ clientId: "by-form", clientAuth: "post" })],
  ["an exchange of the run's identity", () => ({ exchange: { subject: "identity" } })],
  ["an exchange of a stored token", () => ({ exchange: { subject: subjectFile("a person's token") } })],
])("%s: the token has only the scope asked for, and is refused once revoked", async ([, settings]) => {
  const lease = await mintWith({ ...server.mint, ...settings() }, server.key);
  expect(await use(lease)).toEqual({ status: 200, text: "read" });
  await lease.revoke();
  expect((await use(lease)).status).toBe(401);
  await lease.revoke();
});

test("a record revokes its token, but only with the key that minted it", async () => {
  const lease = await mintWith(server.mint, server.key);
  expect(JSON.stringify(lease.record)).not.toContain(lease.secret);
  await expect((await minterOf(server.mint, "another key")).reclaim(lease.record)).rejects.toThrow("another key");
  expect((await use(lease)).status).toBe(200);
  await (await minterOf(server.mint, server.key)).reclaim(lease.record);
  expect((await use(lease)).status).toBe(401);
});

test("a refusal quotes the server's reason", async () => {
  await expect(mintWith(server.mint, "wrong")).rejects.toThrow("invalid_client");
  await expect(mintWith({ ...server.mint, scopes: ["admin"] }, server.key)).rejects.toThrow("invalid_scope");
  const exchange = { subject: subjectFile("unknown") };
  await expect(mintWith({ ...server.mint, exchange }, server.key)).rejects.toThrow("invalid_grant");
});

test("where the server cannot revoke, the lease says so and only expires", async () => {
  const other = await startOAuth({ revocation: false });
  onTestFinished(other.close);
  const lease = await mintWith(other.mint, other.key);
  expect([lease.revoke, lease.record]).toEqual([undefined, undefined]);
  expect(lease.expiresAt).toBeLessThanOrEqual(Date.now() + 600_000);
});

test.for([
  ["names another issuer", { issuer: "https://other.example.test" }, 200, "describes another issuer"],
  ["takes the secret over plain HTTP", { token_endpoint: "http://other.example.test/" }, 200, "must be https"],
  ["gives tokens that never end", {}, 200, "neither expire nor can be revoked"],
  ["redirects", {}, 307, "answered 307"],
  ["echoes the secret in an error", {}, 400, /Basic \*+ \\x1b/],
])("a server that %s is refused", async ([, metadata, status, message]) => {
  const odd = await startUpstream({
    handler({ url, headers }, response) {
      if (url === "/.well-known/oauth-authorization-server/tenant") {
        return response.end(JSON.stringify({ issuer, token_endpoint: `${issuer}/token`, ...metadata }));
      }
      response.writeHead(url === "/tenant/token" ? status : 404, { location: "/elsewhere" });
      response.end(status === 200 ? '{"access_token":"made-up"}' : `${headers.authorization} \x1b`);
    },
  });
  onTestFinished(odd.close);
  const issuer = `https://127.0.0.1:${odd.port}/tenant`;
  await expect(mintWith({ ...server.mint, issuer, ca: odd.caFile }, server.key)).rejects.toThrow(message);
});

test("an error that quotes the form holds the secret in no spelling", async () => {
  const odd = await startUpstream({
    async handler(request, response) {
      if (request.method === "GET") return response.end(JSON.stringify({ issuer, token_endpoint: `${issuer}/token` }));
      response.writeHead(400).end(Buffer.concat(await request.toArray()));
    },
  });
  onTestFinished(odd.close);
  const issuer = `https://127.0.0.1:${odd.port}`;
  const minting = mintWith({ ...server.mint, issuer, ca: odd.caFile, clientAuth: "post" }, "made~up secret");
  await expect(minting).rejects.toThrow(/client_id=agent&client_secret=\*+&/);
});
