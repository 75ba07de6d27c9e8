/** Every route of the built server, for every role and from another tenant. A route with no case here fails. */
import { Sandbox } from "e2b";
import { beforeAll, expect, test } from "vitest";
import { METHODS } from "../../src/server/e2b/envd.ts";
import { enveloped, headersOf } from "./e2b/support.ts";
import { CONTAINER, serve, spawnServer } from "./harness.ts";

/** Written out, so that a change to the server's own table shows here. */
const MAY = { read: ["viewer", "agent", "approver", "admin"], run: ["agent", "admin"] };
const NOBODYS = "0".repeat(20);

/** `of` is what `:id` names, and `shows` what a list holds. They run in this order, so what deletes comes last. */
const KEYED = {
  "GET /v2/sandboxes": { needs: "read", shows: "sandbox" },
  "GET /snapshots": { needs: "read", shows: "snapshot" },
  "GET /sandboxes/:id": { needs: "read", of: "sandbox" },
  "GET /sandboxes/:id/metrics": { needs: "read", of: "sandbox" },
  "GET /templates/aliases/:id": { needs: "read", of: "snapshot" },
  "POST /v2/sandboxes": { needs: "run", of: "snapshot", body: (templateID) => ({ templateID }) },
  "POST /sandboxes/:id/timeout": { needs: "run", of: "sandbox", body: () => ({ timeout: 900 }) },
  "PUT /sandboxes/:id/network": { needs: "run", of: "sandbox" },
  "POST /sandboxes/:id/snapshots": { needs: "run", of: "sandbox" },
  "POST /sandboxes/:id/fork": { needs: "run", of: "sandbox" },
  "POST /sandboxes/:id/pause": { needs: "run", of: "sandbox" },
  "POST /v2/sandboxes/:id/connect": { needs: "run", of: "sandbox" },
  "DELETE /templates/:id": { needs: "run", of: "snapshot" },
  "DELETE /sandboxes/:id": { needs: "run", of: "sandbox" },
};
const UNSUPPORTED = ["volumes", "volumecontent", "secrets", "templates", "v2/templates", "v3/templates"].map(
  (name) => `ALL /${name}/*`,
);
const OPEN = ["GET /healthz", "GET /readyz"];
/** By the sandbox's port. These take its tokens, and no key. */
const INSIDE = {
  49983: [...[...METHODS.keys()].map((path) => `POST ${path}`), "GET /files", "POST /files", "GET /health"],
  49999: [
    "POST /execute",
    "GET /contexts",
    "POST /contexts",
    "POST /contexts/:id/restart",
    "DELETE /contexts/:id",
    "GET /health",
  ],
  3000: ["GET /"],
};
/** test/server/api walks these. */
const isOwnApi = (route) => route.includes(" /api/v1/");

let server;
let routes;
const keys = {};
const own = {};
const boxes = {};

beforeAll(async () => {
  const config = {
    tenantsTrustEachOther: true,
    tenants: { ours: { ceiling: CONTAINER }, theirs: { ceiling: CONTAINER } },
    templates: { private: { tenants: ["ours"] } },
  };
  // One in this process shows the table and makes the keys. The built command then takes over its state.
  const first = await serve(config);
  routes = [...new Set(first.app.routes.map(({ method, path }) => `${method} ${path}`))];
  for (const role of MAY.read) keys[role] = await first.key(role, "ours");
  keys.stranger = await first.key("admin", "theirs");
  await first.close();
  server = await spawnServer(config, { home: process.env.COFFERDAM_HOME });
  Object.assign(process.env, server.env);
  boxes.ours = await Sandbox.create({ apiKey: keys.agent, timeoutMs: 900_000 });
  boxes.theirs = await Sandbox.create({ apiKey: keys.stranger, timeoutMs: 900_000 });
  own.sandbox = boxes.ours.sandboxId;
  own.snapshot = (await boxes.ours.createSnapshot({ name: "saved" })).snapshotId;
}, 120_000);

function ask(route, id, options) {
  const [method, path] = route
    .replace("ALL", "POST")
    .replace(/:\w+|\*/g, id)
    .split(" ");
  return server.call(method, path, { body: KEYED[route]?.body?.(id), ...options });
}

test("every route has a case, and every case a route", () => {
  const cases = [...Object.keys(KEYED), ...UNSUPPORTED, ...OPEN, ...INSIDE[49999], "ALL /*"];
  expect(routes.filter((route) => !isOwnApi(route)).sort()).toEqual(cases.sort());
});

test("without a key, only the health checks answer", async () => {
  for (const route of [...Object.keys(KEYED), ...UNSUPPORTED]) {
    for (const key of [null, "e2b_unknown", boxes.ours.envdAccessToken]) {
      expect((await ask(route, own.sandbox, { key })).status, route).toBe(401);
    }
  }
  for (const route of OPEN) expect((await ask(route, "", { key: null })).body).toEqual({ status: "ok" });
  for (const route of UNSUPPORTED) expect((await ask(route, own.sandbox, {})).status, route).toBe(501);
});

test("a role gets through to what it may do, and to nothing else", async () => {
  for (const [route, { needs, of }] of Object.entries(KEYED)) {
    for (const role of MAY.read) {
      const expected = MAY[needs].includes(role) ? (of ? 404 : 200) : 403;
      expect((await ask(route, NOBODYS, { key: keys[role] })).status, `${route} as ${role}`).toBe(expected);
    }
  }
  for (const route of ["GET /sandboxes/:id", "GET /v2/sandboxes"]) {
    expect((await ask(route, own.sandbox, { key: keys.viewer })).text).not.toMatch(/token/i);
  }
});

test("what is inside a sandbox opens to its own tokens alone", async () => {
  const tokens = (box) => ({ ...headersOf(box), "e2b-traffic-access-token": box.trafficAccessToken });
  for (const [port, inside] of Object.entries(INSIDE)) {
    for (const route of inside) {
      const isRefused = async (headers) => {
        const { status, text } = await ask(route, "none", {
          key: keys.admin,
          headers: { ...headers, "e2b-sandbox-id": own.sandbox, "e2b-sandbox-port": port },
          body: route.startsWith("POST") ? `${enveloped({})}` : undefined,
        });
        // A stream has its status at its end.
        return status === 401 || text.includes('"unauthenticated"');
      };
      const outcomes = [
        await isRefused({}),
        await isRefused(tokens(boxes.theirs)),
        await isRefused(tokens(boxes.ours)),
      ];
      expect(outcomes, `${route} on ${port}`).toEqual([true, true, false]);
    }
  }
});

test("another tenant's template or snapshot is not found by its name", async () => {
  for (const route of ["POST /v2/sandboxes", "GET /templates/aliases/:id"]) {
    for (const name of ["private", "saved"]) {
      expect((await ask(route, name, { key: keys.stranger })).status).toBe(404);
      expect((await ask(route, name, { key: keys.agent })).status).toBeLessThan(300);
    }
  }
});

test.each(Object.entries(KEYED))(
  "%s shows another tenant nothing, and serves its own",
  async (route, { of, shows }) => {
    const id = own[of ?? shows];
    const [foreign, unknown] = [
      await ask(route, id, { key: keys.stranger }),
      await ask(route, NOBODYS, { key: keys.stranger }),
    ];
    expect([foreign.status, foreign.text.replaceAll(id, NOBODYS)]).toEqual([of ? 404 : 200, unknown.text]);
    const served = await ask(route, id, { key: keys.admin });
    expect(served.status).toBeLessThan(300);
    if (shows) expect([foreign.text.includes(id), served.text.includes(id)]).toEqual([false, true]);
  },
);
