/** Built servers that share a real PostgreSQL database, over verified TLS and as a role that owns nothing else. */
import { once } from "node:events";
import { get } from "node:https";
import { Sandbox } from "e2b";
import { afterAll } from "vitest";
import { BASE } from "../../../src/client/wire/routes.ts";
import { startOAuth } from "../../support/servers/oauth.ts";
import { startPostgres } from "../../support/servers/postgres.ts";
import { startUpstream } from "../../support/upstream.ts";
import { CONTAINER, spawnServer } from "../harness.ts";

export const PASSWORD = "made-up-password";
export const SECRET = "made-up-".repeat(4);
/** So long that no load lets it run out. `expire` stands for the passing of that time. */
export const REPLICAS = { database: "env:DATABASE", secret: "env:SHARED", address: "127.0.0.1", port: 0, lease: "1h" };

const stops = [];
afterAll(async () => {
  for (const stop of stops.splice(0)) await stop();
});

/**
 * Sandboxes of the template `minted` get a token of their own as `$TOKEN`, for `api`, and each `POST` to it is held.
 * `doomed` is the same, for the agent of that name.
 * `start` gives a replica, whose `api` calls our own API and whose `create` calls E2B's.
 */
export async function startShared(base = {}) {
  const [postgres, oauth, api] = await Promise.all([startPostgres("localhost"), startOAuth(), startUpstream()]);
  stops.push(postgres.close, oauth.close, api.close);
  await postgres.sql([`create role fleet login password '${PASSWORD}'`, "create database fleet owner fleet"]);
  const url = (port = postgres.port) =>
    `postgres://fleet:${PASSWORD}@localhost:${port}/fleet?sslmode=verify-full&sslrootcert=${postgres.caFile}`;
  const sql = (statement) => postgres.sql(statement, { PGDATABASE: "fleet" });
  const pin = { "*.example.test": "127.0.0.1" };
  const egress = { ...api.egress, pin, ask: [`POST ${api.authority}`] };
  const credentials = { TOKEN: { from: "env:CLIENT_SECRET", hosts: [api.authority], mint: oauth.mint } };
  const minted = { egress: { allow: [api.authority] }, credentials: ["TOKEN"] };
  const config = {
    drain: "1ms",
    ...base,
    templates: { minted: { policy: minted }, doomed: { policy: { ...minted, agent: "doomed" } } },
    tenants: { default: { ceiling: { ...CONTAINER, egress, credentials } }, ...base.tenants },
  };

  async function start({ home = undefined, port = undefined, ...replicas } = {}) {
    const env = { DATABASE: url(port), SHARED: SECRET, CLIENT_SECRET: oauth.key };
    const server = await spawnServer({ ...config, replicas: { ...REPLICAS, ...replicas } }, { home, env });
    // Whatever is given no options must not fall back on E2B's own service.
    Object.assign(process.env, server.env);
    const own = (method, path, body = undefined) => server.call(method, BASE + path, { body });
    return {
      ...server,
      variables: env,
      api: own,
      create: (template = "base", options = {}) =>
        Sandbox.create(template, { ...server.e2b, timeoutMs: 900_000, ...options }),
      runOf: async ({ sandboxId }) => (await own("GET", `/runs/${sandboxId}`)).body.id,
      eventsOf: async (run) => (await own("GET", `/runs/${run}/events`)).body.events,
      verify: async (run) => (await own("GET", `/runs/${run}/verification`)).body,
    };
  }

  return {
    ...{ postgres, api, url, sql, start },
    expire: ({ replica }) => sql(`update replicas set expires = 0 where home = '${replica}'`),
    /** Has the sandbox call `api`, and gives the real token that arrived there. */
    async tokenOf(sandbox) {
      await sandbox.commands.run(`curl -sSf -H "Authorization: Bearer $TOKEN" ${api.url}/${sandbox.sandboxId}`);
      return api.requests.findLast(({ url }) => url === `/${sandbox.sandboxId}`).headers.authorization;
    },
    async isValid(authorization) {
      const options = { ca: oauth.ca, headers: { authorization }, agent: false };
      const [response] = await once(get(`${oauth.mint.issuer}/api`, options), "response");
      return response.resume().statusCode === 200;
    },
  };
}
