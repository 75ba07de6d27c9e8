/** What an API server does when it is busy or has forgotten, which a real one cannot be made to do on cue. */
import { createServer } from "node:https";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Api } from "../../src/isolation/kubernetes/api.ts";
import { Watched } from "../../src/isolation/kubernetes/watch.ts";
import { directory, sandbox } from "../conformance/harness.ts";
import { listen, makeCertificates } from "../support/upstream.ts";

const named = (name, resourceVersion = "1") => ({ metadata: { name, resourceVersion } });
const page = (metadata, ...names) => [200, { metadata, items: names.map((name) => named(name)) }];

/** Each answer is a status, a body or a watch's lines, and any headers. Past the last, requests are left waiting. */
async function serve(...answers) {
  const { ca, ...identity } = await makeCertificates(["127.0.0.1"]);
  const asked = [];
  const server = await listen(
    createServer(identity, (request, response) => {
      const query = Object.fromEntries(new URL(request.url, "https://x").searchParams);
      asked.push({ method: request.method, time: performance.now(), token: request.headers.authorization, ...query });
      const [status, body, headers] = answers.shift() ?? [];
      const lines = [body].flat().map((line) => `${JSON.stringify(line)}\n`);
      if (status) response.writeHead(status, { "content-type": "application/json", ...headers }).end(lines.join(""));
    }),
  );
  onTestFinished(server.close);
  const config = {
    "current-context": "test",
    clusters: [
      { name: "test", cluster: { server: `https://127.0.0.1:${server.port}`, "certificate-authority-data": btoa(ca) } },
    ],
    users: [{ name: "test", user: { token: "made-up" } }],
    contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
  };
  const kubeconfig = join(directory({ config: JSON.stringify(config) }), "config");
  return { api: new Api({ kubeconfig }), asked, kubeconfig, server };
}

test("a 429 is tried again no sooner than it asks, as is a conflict; a 403 is not", async () => {
  const { api, asked } = await serve(
    [429, {}, { "retry-after": "1" }],
    [409, { reason: "Conflict" }],
    [201, named("a")],
    [403, { reason: "Forbidden", message: "no\x1b[2J" }],
  );
  expect(await api.create("/things", { metadata: { name: "a" } })).toEqual(named("a"));
  expect(asked[1].time - asked[0].time).toBeGreaterThan(990);
  expect(asked[0]).toMatchObject({ fieldValidation: "Strict", token: "Bearer made-up" });
  await expect(api.get("/things/a")).rejects.toThrow("(Forbidden): no\\x1b[2J");
});

test("a conflict over a version that was named is left to its sender, who has to read again", async () => {
  const { api, asked } = await serve([409, { reason: "Conflict" }], [200, {}]);
  await expect(api.delete("/things/a", { preconditions: { resourceVersion: "1" } })).rejects.toMatchObject({
    status: 409,
  });
  expect(asked).toHaveLength(1);
});

test("an object that an earlier try made is taken as made", async () => {
  const { api } = await serve([409, { reason: "AlreadyExists" }], [200, named("a", "7")]);
  expect(await api.create("/things", named("a"))).toEqual(named("a", "7"));
});

test("a list takes every page, and starts over when its moment expires", async () => {
  const { api, asked } = await serve(
    page({ continue: "x" }, "old"),
    [410, {}],
    page({ continue: "y" }, "a"),
    page({ resourceVersion: "5" }, "b"),
  );
  expect(await api.list("/things")).toEqual({ items: [named("a"), named("b")], version: "5" });
  expect(asked.map((each) => each.continue)).toEqual([undefined, "x", undefined, "y"]);
});

test("a watch resumes from its bookmark, and after a 410 lists again and tells of what went meanwhile", async () => {
  const { api, asked } = await serve(
    page({ resourceVersion: "1" }, "a"),
    [
      200,
      [
        { type: "MODIFIED", object: named("a", "2") },
        { type: "BOOKMARK", object: named(undefined, "9") },
      ],
    ],
    [200, [{ type: "ERROR", object: { code: 410 } }]],
    page({ resourceVersion: "20" }, "b"),
  );
  const watched = new Watched(api, "/things", "k=v");
  onTestFinished(() => watched.close());
  const seen = [];
  watched.on("a", (object) => seen.push(object?.metadata.resourceVersion));
  await watched.start();
  const versions = () => asked.map((each) => each.resourceVersion);
  await expect.poll(versions, { timeout: 20_000 }).toEqual([undefined, "1", "9", undefined, "20"]);
  expect([seen, watched.get("b")]).toEqual([["1", "2", undefined], named("b")]);
});

test("an API server that cannot be reached is named, with the cause", async () => {
  const { kubeconfig, server } = await serve();
  await server.close();
  const kubernetes = { kubeconfig, helperImage: "helper", image: "tools" };
  await expect(sandbox("container", {}, { kubernetes })).rejects.toThrow(
    /API server at https:\/\/127.0.0.1:\d+: .*ECONNREFUSED/,
  );
});
