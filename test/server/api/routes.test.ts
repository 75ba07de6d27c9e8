/** What holds for every route. A route that is added without a request in world.ts fails the first test. */
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Ajv2020 } from "ajv/dist/2020.js";
import { beforeAll, describe, expect, test } from "vitest";
import { BASE, placeOf, ROUTES } from "../../../src/client/wire/routes.ts";
import { entryFrame } from "../../../src/client/wire/tree.ts";
import { policySchema } from "../../../src/policy/schema.ts";
import { kill } from "../../../src/sandbox/containment/kill.ts";
import { pauseRemote } from "../../../src/sandbox/control/remote.ts";
import { findRun } from "../../../src/sandbox/runs/runs.ts";
import { Sandbox } from "../../../src/sandbox/sandbox.ts";
import { CONTAINER, directory, STATE } from "../harness.ts";
import { NAMES } from "./support.ts";
import {
  ask,
  ceiling,
  EVERYONE,
  file,
  hold,
  inputFor,
  keys,
  must,
  NOWHERE,
  server,
  sh,
  standing,
  upload,
  WALK,
  walk,
  world,
} from "./world.ts";

const HOST_TEXT = "made-up-text-of-the-host";
const host = directory();
writeFileSync(join(host, "canary"), HOST_TEXT);
process.env.HOST_VARIABLE = HOST_TEXT;
let acme;
beforeAll(async () => {
  acme = await world();
});

test("the walk covers every route that the server has below the API's base", () => {
  const mounted = server.app.routes.filter(({ path }) => path.startsWith(BASE));
  const walked = Object.keys(WALK).map((name) => placeOf(ROUTES[name]));
  const spelled = (routes) => [...new Set(routes.map(({ method, path }) => `${method} ${path}`))].sort();
  expect(spelled(walked)).toEqual(spelled(mounted));
});

test("the control: every request works for its own tenant, as OpenAPI says, and shows no path of the server's", async () => {
  const document = await must("viewer", "openapi");
  const ajv = new Ajv2020({ strict: false });
  const complaints = (schema, value) =>
    ajv.validate({ ...schema, components: document.components }, value) ? [] : ajv.errors;
  const own = await world();
  for (const name of Object.keys(WALK)) {
    const { status, text, body } = await walk("admin", name, own);
    expect(status, `${name}: ${text}`).toBe(200);
    expect(text, name).not.toContain(STATE);
    const { method, path } = placeOf(ROUTES[name]);
    const { responses, requestBody } = document.paths[path.replace(/:(\w+)/g, "{$1}")][method.toLowerCase()];
    const [gives, takes] = [responses[200], requestBody].map((part) => part?.content["application/json"]?.schema);
    expect(gives === undefined, name).toBe(body === undefined);
    if (gives) expect(complaints(gives, body), name).toEqual([]);
    if (!takes) continue;
    expect(complaints(takes, inputFor(name, own) ?? {}), name).toEqual([]);
    expect(complaints(takes, { ...inputFor(name, own), other: 1 }), name).not.toEqual([]);
  }
  expect((await own.verdict).body).toMatchObject({ allowed: true });
});

describe("another tenant", () => {
  const unnamed = (text, ids) => Object.keys(NOWHERE).reduce((so, part) => so.replaceAll(ids[part], part), text);

  test("gets from every route what it would if ours did not exist, and changes nothing", async () => {
    const before = await standing(acme);
    for (const name of NAMES) {
      const [theirs, none] = [await walk("rival", name, acme), await walk("rival", name, NOWHERE)];
      expect([theirs.status, unnamed(theirs.text, acme)], name).toEqual([none.status, unnamed(none.text, NOWHERE)]);
      const isList = ["openapi", "ceiling", "runs", "snapshots", "approvals"].includes(name);
      if (isList) expect([theirs.status, /acme/i.test(theirs.text)], name).toEqual([200, false]);
      else expect([403, 404, 409], `${name}: ${theirs.text}`).toContain(theirs.status);
    }
    expect(await standing(acme)).toEqual(before);
  });

  test("gets no further with a prefix, a sandbox's id, last, a name, or a run of its own", async () => {
    const before = await standing(acme);
    for (const run of [acme.run.slice(0, 4), acme.sandbox, "last"]) {
      expect((await ask("admin", "run", { run })).status, "the control").toBe(200);
      expect((await ask("rival", "run", { run })).status).toBe(404);
      expect((await ask("rival", "approvals", {}, { run })).status).toBe(404);
      expect((await ask("rival", "create", {}, { continue: run })).status).toBe(404);
    }
    const { id: run } = await must("rival", "create");
    expect((await walk("rival", "feed", { ...acme, run })).status).toBe(404);
    expect((await walk("rival", "answer", { approval: acme.approval.slice(0, 6) })).status).toBe(409);
    for (const policy of [{ image: "acme-image" }, { egress: ceiling.egress }]) {
      expect((await ask("admin", "check", {}, { policy })).status, "the control").toBe(200);
      expect((await ask("rival", "check", {}, { policy })).status).toBe(403);
    }
    for (const target of [{ agent: "acme-agent" }, { tenant: "acme" }]) {
      expect(await must("rival", "kill", {}, target)).toEqual([]);
    }
    expect(await must("rival", "kill", {}, { all: true })).toMatchObject([{ id: run }]);
    expect(await standing(acme)).toEqual(before);
  });

  test("nor does a tenant reach a run that the server's own account started under its name", async () => {
    await using box = await Sandbox.create({ ...CONTAINER, tenant: "rival", workspace: { path: directory() } });
    expect((await ask("rival", "run", { run: box.id })).status).toBe(404);
    expect(await must("rival", "runs")).toEqual([]);
    expect(await must("rival", "kill", {}, { all: true })).toEqual([]);
    expect(await kill({ tenant: "rival" }), "the control").toMatchObject([{ id: box.id }]);
  });
});

describe("roles", () => {
  test("every route wants a key, and lets in only its roles", async () => {
    for (const [name, [roles]] of Object.entries(WALK)) {
      expect((await walk("nobody", name, acme)).status, name).toBe(401);
      const admitted = [];
      for (const role of EVERYONE) if ((await walk(role, name, NOWHERE)).status !== 403) admitted.push(role);
      expect(admitted, name).toEqual(roles);
    }
  });

  test("a key that runs agents cannot approve, by an answer or by a policy, and the log names the key that did", async () => {
    const { id: run } = await must("agent", "create");
    const { approval, verdict } = await hold(run, "agent");
    expect((await walk("agent", "answer", { approval })).status).toBe(403);
    const policy = { authorization: { allow: [{ tool: "deploy" }] } };
    expect((await ask("agent", "create", {}, { policy })).status).toBe(403);
    expect((await ask("approver", "answer", { approval }, { approved: true, by: "another" })).status).toBe(400);
    await must("approver", "answer", { approval }, { approved: true });
    expect((await verdict).body).toMatchObject({ allowed: true });
    expect((await walk("approver", "answer", { approval })).status).toBe(409);
    const { id } = await server.keys.find(keys.approver);
    const { events } = await must("viewer", "events", { run });
    expect(events.filter(({ via }) => via)).toMatchObject([{ decision: "allow", via: "api", by: `key ${id}` }]);
  });

  test("it undoes its own pause and no other's, and deletes its own work unless that is evidence", async () => {
    const statusOf = async (who, name, run, input?) => (await ask(who, name, { run }, input)).status;
    const [{ id: run }, { id: plain }] = [await must("agent", "create"), await must("agent", "create")];
    for (const each of [run, plain]) await sh(each, "echo 1 > file");
    await must("agent", "pause", { run });
    expect([await statusOf("viewer", "resume", run), await statusOf("agent", "resume", run)]).toEqual([403, 200]);
    await pauseRemote(findRun(run), "pause");
    await must("agent", "pause", { run });
    expect([await statusOf("agent", "resume", run), await statusOf("agent", "fork", run)]).toEqual([403, 409]);
    expect(await statusOf("approver", "resume", run)).toBe(200);

    expect(await statusOf("viewer", "fetch", run, { also: ["file"] })).toBe(403);
    expect(await statusOf("agent", "discard", plain)).toBe(409);
    await must("agent", "close", { run: plain });
    await must("approver", "kill", {}, { run });
    keys.colleague = await server.key("agent", "acme");
    for (const who of ["viewer", "colleague"]) expect(await statusOf(who, "discard", plain)).toBe(403);
    expect((await ask("colleague", "create", {}, { continue: plain })).status).toBe(403);
    expect((await ask("agent", "create", {}, { continue: run })).status).toBe(403);
    const { id: heir } = await must("agent", "create", {}, { continue: plain });
    await must("agent", "close", { run: heir });
    expect(await must("agent", "discard", { run: heir })).toMatchObject({ discarded: true });
    expect(await statusOf("agent", "discard", run)).toBe(403);
    expect((await must("viewer", "diff", { run })).changes).toMatchObject([{ path: "file" }]);
    expect(await must("approver", "discard", { run })).toMatchObject({ discarded: true });
  });
});

describe("the host", () => {
  const canary = join(host, "canary");
  const command = `touch ${host}/ran`;

  test("no key of a policy that names a path, a variable, a command or an address is a client's", async () => {
    const hosts = ["acme.example.test"];
    const operators = {
      ...{ $schema: canary, emulation: true, preset: "claude", tenant: "rival", mounts: [host], home: "home" },
      ...{ publish: ["3000"], domains: {}, mcp: {}, log: {} },
    };
    const { properties } = (await must("viewer", "openapi")).components.schemas.Policy;
    expect([...Object.keys(properties), ...Object.keys(operators)].sort()).toEqual(
      Object.keys(policySchema.shape).sort(),
    );
    const policies = [
      ...Object.entries(operators).map(([key, value]) => ({ [key]: value })),
      ...["env:HOST_VARIABLE", `file:${canary}`, { command: command.split(" ") }].map((from) => ({
        credentials: { KEY: { from, hosts } },
      })),
      ...[{ pin: { [hosts[0]]: "127.0.0.1" } }, { upstreamCa: [canary] }, { proxy: server.url }].map((egress) => ({
        egress,
      })),
      { egress: { allow: [{ registry: "npm", url: server.url }] } },
      { authorization: { cedar: [canary] } },
      { approvals: { webhook: { url: server.url } } },
      { workspace: { reveal: [canary] } },
      { env: { HOST_VARIABLE: null } },
    ];
    for (const policy of policies) {
      for (const name of ["check", "create"]) {
        expect((await ask("admin", name, {}, { policy })).status, JSON.stringify(policy)).toBe(400);
      }
    }
    expect((await ask("admin", "check", {}, { policy: { image: `oci:${host}` } })).status).toBe(403);
  });

  test("a workspace's path and a variable's value are only text", async () => {
    const policy = { workspace: { path: host }, env: { A: "env:HOST_VARIABLE", B: "$HOST_VARIABLE" } };
    const { id: run } = await must("admin", "create", {}, { policy });
    const { stdout } = await sh(run, 'pwd; ls -A; echo "$A $B [$HOST_VARIABLE]"');
    expect(stdout).toBe(`${host}\nenv:HOST_VARIABLE $HOST_VARIABLE []\n`);
  });

  test("no text in any route's path, query or body is read, expanded or run there", async () => {
    const { id: run } = await must("admin", "create");
    await sh(run, `ln -s ${canary} link; ln -s ${host} directory`);
    const words = [canary, `${"../".repeat(12)}${canary}`, "directory/canary", "env:HOST_VARIABLE", `$(${command})`];
    const document = await must("viewer", "openapi");
    let tried = 0;
    for (const { operationId: name, parameters, requestBody } of Object.values(document.paths).flatMap(Object.values)) {
      const fields = Object.entries(requestBody?.content["application/json"]?.schema.properties ?? {});
      const base = { ...NOWHERE, run };
      // The run must outlast the walk, and an unknown tool would wait for a person.
      const usual = name === "kill" ? { agent: "nobody" } : inputFor(name, NOWHERE);
      for (const word of words) {
        const requests = [
          ...parameters.map((one) =>
            one.in === "path" ? [{ ...base, [one.name]: word }, usual] : [base, { ...usual, [one.name]: word }],
          ),
          ...fields.flatMap(([key, { type }]) =>
            name === "authorize" && key === "tool"
              ? []
              : [[base, { ...usual, [key]: type === "array" ? [word] : word }]],
          ),
        ];
        for (const [ids, input] of requests) {
          const { status, text } = await ask("admin", name, ids, input);
          const about = `${name} ${JSON.stringify([ids, input])}: ${text.slice(0, 300)}`;
          expect([status < 500, text.includes(HOST_TEXT), text.includes(STATE)], about).toEqual([true, false, false]);
          tried++;
        }
      }
    }
    expect(tried).toBeGreaterThan(300);
    expect(readdirSync(host)).toEqual(["canary"]);
    expect((await must("admin", "run", { run })).status).toBe("live");
  });

  test("an uploaded tree stays below its top, and its links lead nowhere on the host", async () => {
    const link = entryFrame({ path: "link", kind: "symlink", target: host });
    const onto = entryFrame({ path: "onto", kind: "symlink", target: canary });
    const trees = [file("../out"), file(`${host}/out`), [link, ...file("link/out")], [onto, ...file("onto", "over")]];
    const statuses = [];
    for (const tree of trees) statuses.push((await ask("admin", "create", {}, upload(tree))).status);
    expect(statuses).toEqual([400, 400, 400, 422]);
    expect([readdirSync(host), readFileSync(canary, "utf8")]).toEqual([["canary"], HOST_TEXT]);

    const { id: run } = await must("admin", "create", {}, upload([link, onto, ...file("plain", "sent")]));
    expect(
      (await sh(run, "cat plain onto link/canary; rm link onto; mkdir link; echo | tee onto link/canary")).stdout,
    ).toBe("sent\n");
    for (const [name, input] of [["diff"], ["fetch", { also: ["onto", "link/canary"] }]]) {
      const { status, text } = await ask("admin", name, { run }, input);
      expect([status, text.includes("link/canary"), text.includes(HOST_TEXT)], name).toEqual([200, true, false]);
    }
  });
});
