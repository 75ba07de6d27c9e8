import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmodSync, readFileSync, statSync, writeFileSync } from "node:fs";
import http from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { listImages, pruneImages } from "../../../src/state/images/collect.ts";
import { pullImage } from "../../../src/state/images/pull.ts";
import { entriesOf, rootOf, storePath } from "../../../src/state/images/store.ts";
import { ARCHITECTURE, addBlob, addImage, sha256, tarOf, writeIndex } from "../../support/image.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { BASIC, LOGIN, startRegistry } from "../../support/servers/registry.ts";
import { listen } from "../../support/upstream.ts";
import { layoutOf, pathsIn, useOwnStore } from "./support.ts";

useOwnStore();
const CLI = fileURLToPath(new URL("../../../dist/cofferdam.cjs", import.meta.url));
const [plain, secure] = await Promise.all([startRegistry(), startRegistry({ secure: true })]);
afterAll(() => Promise.all([plain.close(), secure.close()]));

const DATA = randomBytes(600_000);
const HALF = 300_000;
const app = await layoutOf([
  [
    ["data", DATA],
    ["old", ""],
  ],
  [[".wh.old", ""]],
]);
const [reference, secret] = await Promise.all([plain.push(app, "app:1"), secure.push(app, "private/app:1")]);
const expectApp = (image) => {
  expect(pathsIn(rootOf(image))).toEqual(["data"]);
  expect(sha256(readFileSync(join(rootOf(image), "data")))).toBe(sha256(DATA));
};

async function serve(handler) {
  const server = await listen(http.createServer(handler));
  onTestFinished(server.close);
  return `localhost:${server.port}`;
}

/** The plain registry behind a server that may answer in its place. `meddle` gets the real answer's body. */
function front(meddle) {
  return serve(async (request, response) => {
    const [real] = await once(
      http.get(`http://127.0.0.1:${plain.port}${request.url}`, { headers: request.headers }),
      "response",
    );
    const body = await buffer(real);
    response.statusCode = real.statusCode;
    if (!meddle(request, response.setHeader("content-length", body.length), body)) response.end(body);
  });
}

function useSettings(settings) {
  vi.stubEnv("SSL_CERT_FILE", secure.trust);
  const text = typeof settings === "string" ? settings : JSON.stringify(settings);
  writeFileSync(join(process.env.DOCKER_CONFIG, "config.json"), text);
}

test.for([
  ["gzip", []],
  ["zstd", ["--dest-compress-format=zstd"]],
  ["docker", ["--format=v2s2"]],
])("an image is pulled as %s", async ([kind, flags]) => {
  const layout = await layoutOf([
    [
      [kind, DATA],
      ["old", ""],
    ],
    [
      [".wh.old", ""],
      [`${kind}-top`, ""],
    ],
  ]);
  const said = [];
  const image = await pullImage(await plain.push(layout, `${kind}:1`, ...flags), {
    progress: (text) => said.push(text),
  });
  expect(pathsIn(rootOf(image))).toEqual([kind, `${kind}-top`]);
  expect(readFileSync(storePath("blobs", image.blobs[0])).toString("hex", 0, 2)).toBe(
    kind === "zstd" ? "28b5" : "1f8b",
  );
  expect(said).toEqual(expect.arrayContaining(["downloading 0.6 MB", "unpacking layer 2 of 2"]));
});

test("this machine's image is taken from a multi-platform index", async () => {
  const pushIndex = async (name, architectures) => {
    const layout = directoryWith();
    const manifests = [];
    for (const architecture of architectures) {
      const image = addImage(layout, [await tarOf([[architecture, ""]])], { config: { architecture } });
      manifests.push({ ...image, platform: { os: "linux", architecture } });
    }
    return plain.push(writeIndex(layout, [addBlob(layout, "index.v1+json", { schemaVersion: 2, manifests })]), name);
  };
  expect(pathsIn(rootOf(await pullImage(await pushIndex("all", ["s390x", ARCHITECTURE]))))).toEqual([ARCHITECTURE]);
  await expect(pullImage(await pushIndex("other", ["s390x"]))).rejects.toThrow("is for linux/s390x");
});

test("an unknown name, an unknown CA and a missing login are each named", async () => {
  await expect(pullImage(`${plain.host}/app:2`)).rejects.toThrow("answered 404 (manifest unknown)");
  await expect(pullImage(secret)).rejects.toThrow(/certificate.*\n.*trusted CAs/);
  useSettings({});
  await expect(pullImage(secret)).rejects.toThrow(`log in: docker login ${secure.host}`);
  expectApp(await pullImage(await secure.push(app, "public/app:1")));
  useSettings({ auths: { [secure.host]: { username: "builder", password: "wrong" } } });
  await expect(pullImage(secret)).rejects.toThrow("answered 401");
  useSettings(`{"auths": ${BASIC}`);
  await expect(pullImage(secret)).rejects.toThrow(/config.json is not the JSON that Docker writes\n[^\n]*away.$/);
});

test.for([
  ["auth", () => ({ auths: { [secure.host]: { auth: BASIC } } })],
  ["a key with a scheme", () => ({ auths: { [`https://${secure.host}/v1/`]: LOGIN } })],
  ["an identity token", () => ({ auths: { [secure.host]: { identitytoken: LOGIN.identityToken } } })],
  ["a BOM and CRLF", () => `\ufeff{\r\n"auths": {"${secure.host}": {"auth": "${BASIC}"}}\r\n}\r\n`],
])("Docker's settings give the login: %s", async ([, settings]) => {
  useSettings(settings());
  expectApp(await pullImage(secret));
});

test("a credential helper gives the login, unless it lies in the workspace", async () => {
  const answer = JSON.stringify({ Username: LOGIN.username, Secret: LOGIN.password });
  const script = `#!/bin/sh\n[ "$1 $(cat)" = "get ${secure.host}" ] && echo '${answer}'\n`;
  const bin = directoryWith({ "docker-credential-test": script });
  chmodSync(join(bin, "docker-credential-test"), 0o755);
  vi.stubEnv("PATH", `${bin}:${process.env.PATH}`);
  useSettings({ credsStore: "absent", credHelpers: { [secure.host]: "test" } });
  await expect(pullImage(secret, { workspace: bin })).rejects.toThrow("not on PATH outside the workspace");
  expectApp(await pullImage(secret));
});

test("a redirect takes the login to the registry itself, and to no other host", async () => {
  const seen = { registry: [], storage: [] };
  const storage = await front((request) => void seen.storage.push(request.headers.authorization));
  const registry = await serve(({ url, headers }, response) => {
    if (!headers.authorization) return response.writeHead(401, { "www-authenticate": 'Basic realm="r"' }).end();
    if (!url.endsWith("?again")) return response.writeHead(307, { location: `${url}?again` }).end();
    seen.registry.push(headers.authorization);
    response.writeHead(307, { location: `http://${storage}${url}` }).end();
  });
  useSettings({ auths: { [registry]: { auth: BASIC } } });
  expectApp(await pullImage(`${registry}/app:1`));
  expect(seen).toEqual({ registry: Array(4).fill(`Basic ${BASIC}`), storage: Array(4).fill(undefined) });
});

test("a registry elsewhere is reached through the host's proxy, and cannot send us to this machine", async () => {
  const tunnels = [];
  const proxy = http.createServer().on("connect", (request, socket) => {
    tunnels.push(request.url);
    const upstream = connect(secure.port, "127.0.0.1").on("error", () => {});
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    socket.pipe(upstream).pipe(socket);
  });
  const { port, close } = await listen(proxy);
  onTestFinished(close);
  vi.stubEnv("https_proxy", `http://127.0.0.1:${port}`);
  for (const name of ["no_proxy", "NO_PROXY"]) vi.stubEnv(name, "");
  useSettings({ auths: { "registry.example.test": { auth: BASIC } } });
  const before = secure.tokens.requests.length;
  await expect(pullImage("registry.example.test/private/app:1")).rejects.toThrow(/sends us to https:\/\/localhost/);
  expect([tunnels[0], secure.tokens.requests.length]).toEqual(["registry.example.test:443", before]);
});

test("a layer or a manifest with the wrong digest is refused, and nothing of it is kept", async () => {
  let bad = true;
  const host = await front((_, response, body) => bad && body.length > HALF && response.end(body.fill(0, 50, 60)));
  await expect(pullImage(`${host}/app:1`)).rejects.toThrow("a downloaded layer has the wrong digest");
  expect([
    await listImages(),
    entriesOf("blobs").filter((name) => statSync(storePath("blobs", name)).size > HALF),
  ]).toEqual([[], []]);
  bad = false;
  expectApp(await pullImage(`${host}/app:1`));

  const [{ digest }] = JSON.parse(readFileSync(join(app, "index.json"), "utf8")).manifests;
  const liar = await front((_, response, body) => response.end(body.fill(" ", 0, 1)));
  await expect(pullImage(`${liar}/app@${digest}`)).rejects.toThrow("the manifest has the wrong digest");
  expectApp(await pullImage(`${plain.host}/app@${digest}`));
});

test("a download that breaks off goes on from where it was", async () => {
  const ranges = [];
  const host = await front((request, response, body) => {
    if (request.headers.range) ranges.push(request.headers.range);
    else if (body.length > HALF) return response.write(body.subarray(0, HALF), () => response.socket.end()) || true;
  });
  expectApp(await pullImage(`${host}/app:1`));
  expect(ranges).toEqual([expect.stringMatching(/^bytes=[1-9]\d+-$/)]);
});

test("a pull that is killed leaves what the next one can use, and prune spares a live one", async () => {
  const ranges = [];
  const host = await front((request, response, body) => {
    if (request.headers.range) ranges.push(request.headers.range);
    else if (body.length > HALF) return response.write(body.subarray(0, HALF)) || true;
  });
  const child = spawn(process.execPath, [CLI, "image", "pull", `${host}/app:1`], { stdio: "ignore" });
  onTestFinished(() => void child.kill("SIGKILL"));
  const sizes = () => entriesOf("blobs").map((name) => statSync(storePath("blobs", name)).size);
  await expect.poll(sizes, { timeout: 30_000 }).toContain(HALF);
  await pruneImages({ all: true });
  expect([sizes(), entriesOf("work").length]).toEqual([expect.arrayContaining([HALF]), 1]);
  child.kill("SIGKILL");
  await once(child, "exit");
  expect(await listImages()).toEqual([]);
  expectApp(await pullImage(`${host}/app:1`));
  expect(ranges).toEqual([`bytes=${HALF}-`]);
});

test("pulls at the same time download each layer once", async () => {
  let downloads = 0;
  const host = await front((_, __, body) => void (body.length > HALF && downloads++));
  for (const image of await Promise.all([1, 2, 3].map(() => pullImage(`${host}/app:1`)))) expectApp(image);
  expect([downloads, entriesOf("trees").length]).toEqual([1, 1]);
  await pruneImages({ all: true });
  expect(entriesOf("blobs")).toEqual([]);
});

test("a full disk is named, and leaves the store usable", async () => {
  const home = process.env.COFFERDAM_HOME;
  const script = `mount -t tmpfs -o size=900k tmpfs "$COFFERDAM_HOME"
    "$@" pull ${reference}; echo "exit $?"; "$@" prune && "$@" import "$0" small && "$@" list`;
  const args = ["-rm", "sh", "-c", script, await layoutOf([[["a", DATA]]]), process.execPath, CLI, "image"];
  const child = spawn("unshare", args, { cwd: "/" });
  const [stdout, stderr] = (await Promise.all([buffer(child.stdout), buffer(child.stderr)])).map(String);
  expect(stderr).toContain(`the disk that holds ${home} is full\n  Make room`);
  expect(stdout).toMatch(/^exit 125\n[\s\S]*\nsmall:latest .* 0.6 MB/);
});
