import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { brotliCompressSync, deflateSync, gzipSync } from "node:zlib";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { PRINT_EVERYTHING, textBelow } from "../support/text-below.ts";
import { startUpstream } from "../support/upstream.ts";
import { cli, directory, on, processesOf, STATE, sandbox, TIERS, target } from "./harness.ts";

const SECRET = "made-up-secret-4c1d9e7b52a0";
const FILE_SECRET = "made-up-file-secret-83f6d2";
const FOREIGN = "someone-elses-key-0123456789";
const COMPRESS = { gzip: gzipSync, deflate: deflateSync, br: brotliCompressSync, identity: Buffer.from };
process.env.TEST_KEY = SECRET;

/** RFC 7616, as a server that knows the real password checks it. */
function digestIsRight({ method, headers }, algorithm) {
  const pairs = [...(headers.authorization ?? "").matchAll(/(\w+)="?([^",]*)/g)].map(([, name, value]) => [
    name,
    value,
  ]);
  const { username, uri, nc, cnonce, response } = Object.fromEntries(pairs);
  const hash = (text) => createHash(algorithm.replace("-", "")).update(text).digest("hex");
  return response === hash(`${hash(`${username}:api:${SECRET}`)}:n1:${nc}:${cnonce}:auth:${hash(`${method}:${uri}`)}`);
}

async function handler(request, response) {
  const [, route, argument] = request.url.split(/[/?]/);
  if (route === "echo") {
    response.writeHead(200, `saw ${SECRET}`, { "content-encoding": argument, "x-saw": SECRET });
    for (const byte of COMPRESS[argument](`<${SECRET}>`)) await sleep(1, response.write(Buffer.of(byte)));
    response.end();
  } else if (route === "digest" && !digestIsRight(request, argument)) {
    response
      .writeHead(401, { "www-authenticate": `Digest realm="api", nonce="n1", qop="auth", algorithm=${argument}` })
      .end();
  } else if (route === "app.git") {
    if (request.headers.authorization !== `Basic ${btoa(`x-access-token:${SECRET}`)}`) {
      response.writeHead(401, { "www-authenticate": 'Basic realm="git"' });
    }
    response.end(argument === "info" ? `${"1".repeat(40)}\trefs/heads/main\n` : "ref: refs/heads/main\n");
  } else if (route === "session") {
    response.writeHead(200, { "set-cookie": ["JSESSIONID=made-up", "lb=1"] }).end();
  } else if (route === "redirect") {
    response.writeHead(302, { location: `${unbound}/landed` }).end();
  } else {
    response.end(request.method === "POST" ? Buffer.concat(await request.toArray()) : "ok");
  }
}

const api = await startUpstream({ handler });
const plain = await startUpstream({ host: "plain.example.test", protocol: "http" });
const impostor = await startUpstream({ host: "impostor.example.test" });
const unbound = `https://unbound.example.test:${api.port}`;
const narrow = `https://narrow.example.test:${api.port}`;
const tunnelled = `tunnelled.example.test:${api.port}`;
afterAll(() => Promise.all([api, plain, impostor].map((server) => server.close())));

const last = () => api.requests.at(-1).headers;
const BEARER = '-H "Authorization: Bearer $API_KEY"';

describe.each(TIERS)("on %s", (tier) => {
  let box: Awaited<ReturnType<typeof sandbox>>;
  const out = async (script) => (await box.sh(script)).stdout;
  const status = (words) => out(`curl -s -o /dev/null -w '%{http_code}' ${words}`);

  beforeAll(async () => {
    const control = { "notes/control.txt": "made-up-control" };
    const keys = directory({ "notes/plain.txt": FILE_SECRET, ...control });
    // A server's secrets are in no client's workspace.
    const path = target.isServer ? directory(control) : keys;
    const inspected = [api.url, plain.url, impostor.url, unbound, narrow].map((url) => new URL(url).host);
    const allow = [...inspected, `tcp://${tunnelled}`, `tcp://relayed.example.test:${api.port}`];
    const pin = Object.fromEntries(allow.map((rule) => [/(\w+\.example\.test)/.exec(rule)[1], "127.0.0.1"]));
    const credentials = {
      API_KEY: { from: "env:TEST_KEY", hosts: [api.authority, plain.authority, impostor.authority, tunnelled] },
      FILE_KEY: {
        from: `file:${keys}/notes/plain.txt`,
        hosts: [new URL(narrow).host],
        methods: ["GET"],
        paths: ["/v1/**"],
        allowForeign: ["lb"],
      },
      COMMAND_KEY: { from: { command: ["printenv", "TEST_KEY"] }, hosts: [api.authority] },
    };
    box = await sandbox(
      tier,
      { workspace: { path }, egress: { ...api.egress, allow, pin }, credentials },
      { shared: true },
    );
  });

  test.each([
    ["curl", `curl -sS ${BEARER} ${api.url}`, { authorization: `Bearer ${SECRET}` }],
    ["curl with Basic", `curl -sS -u "me:$COMMAND_KEY" ${api.url}`, { authorization: `Basic ${btoa(`me:${SECRET}`)}` }],
    [
      "Node",
      `node -e 'fetch("${api.url}", { headers: { "X-Api-Key": process.env.API_KEY } })'`,
      { "x-api-key": SECRET },
    ],
    [
      "Python",
      `python3 -c 'import os, urllib.request as u; u.urlopen(u.Request("${api.url}", headers={"Authorization": "token " + os.environ["API_KEY"]}))'`,
      { authorization: `token ${SECRET}` },
    ],
  ])("the server gets the real key from %s", async (_client, script, headers) => {
    expect(await box.sh(script)).toMatchObject({ exitCode: 0, stderr: "" });
    expect(last()).toMatchObject(headers);
  });

  test.each(["MD5", "SHA-256"])("Digest authentication with %s succeeds", async (algorithm) => {
    expect(await status(`--digest -u "me:$API_KEY" '${api.url}/digest/${algorithm}?page=2'`)).toBe("200");
    expect(await status(`--digest -u "me:$API_KEY" ${unbound}/digest/${algorithm}`)).toBe("401");
  });

  test("git logs in over HTTPS", async () => {
    expect(await out(`git ls-remote "https://x-access-token:$API_KEY@${api.authority}/app.git"`)).toContain(
      "refs/heads/main",
    );
  });

  test("a placeholder quoted in a request body passes as it is", async () => {
    const answer = await out(`curl -sS ${BEARER} --json "{\\"chat\\": \\"$API_KEY\\"}" ${api.url}`);
    expect(JSON.parse(answer)).toEqual({ chat: await out('printf %s "$API_KEY"') });
    expect(last().authorization).toBe(`Bearer ${SECRET}`);
  });

  test("another host gets only the placeholder, after a redirect too", async () => {
    expect(await status(`--location-trusted -u "me:$API_KEY" ${api.url}/redirect`)).toBe("200");
    expect(api.requests.at(-2).headers.authorization).toBe(`Basic ${btoa(`me:${SECRET}`)}`);
    expect(atob(last().authorization.slice("Basic ".length))).toBe(await out('printf "me:%s" "$API_KEY"'));
  });

  test("a key goes only with its methods and paths", async () => {
    const key = '-H "X-Api-Key: $FILE_KEY"';
    expect([await status(`${key} ${narrow}/v1/models`), last()["x-api-key"]]).toEqual(["200", FILE_SECRET]);
    const before = api.requests.length;
    for (const words of [`-X DELETE ${narrow}/v1/models`, `${narrow}/admin`, `--path-as-is ${narrow}/v1/../admin`]) {
      expect(await status(`${key} ${words}`)).toBe("403");
    }
    expect(api.requests).toHaveLength(before);
  });

  test("no key goes over plain HTTP or to a server that does not verify", async () => {
    expect([await status(`${BEARER} ${plain.url}`), await status(`-k ${BEARER} ${impostor.url}`)]).toEqual([
      "403",
      "502",
    ]);
    expect(JSON.stringify([plain.requests, impostor.requests])).not.toContain(SECRET);
    expect(await status(plain.url)).toBe("200");
  });

  test("someone else's key is refused at a bound host, with a reason and an event", async () => {
    const before = api.requests.length;
    expect(await out(`curl -s -H 'X-Api-Key: ${FOREIGN}' ${api.url}`)).toContain("not this run's");
    expect((await box.sh(`curl -sk -H 'X-Api-Key: ${FOREIGN}' https://${tunnelled}`)).exitCode).not.toBe(0);
    expect(api.requests).toHaveLength(before);
    const refusals = (await box.events()).filter(({ type, decision }) => type === "credential" && decision === "deny");
    expect(refusals.slice(-2).map(({ host }) => host)).toEqual([api.authority, tunnelled]);
    for (const url of [unbound, `https://relayed.example.test:${api.port}`]) {
      expect([await status(`-k -H 'X-Api-Key: ${FOREIGN}' ${url}`), last()["x-api-key"]]).toEqual(["200", FOREIGN]);
    }
  });

  test("a bound host's cookies stay outside, but for those that the policy lists", async () => {
    const cookiesOf = async (url) => (await out(`curl -sSi ${url}/session`)).match(/(?<=set-cookie: )\w+/gi);
    expect(await Promise.all([api.url, narrow, unbound].map(cookiesOf))).toEqual([null, ["lb"], ["JSESSIONID", "lb"]]);
  });

  test.each(Object.keys(COMPRESS))("an echo in %s, sent a byte at a time, is scrubbed", async (coding) => {
    const fetchFrom = (url) => out(`curl -sSi --http1.1 --compressed ${url}/echo/${coding}`);
    expect((await fetchFrom(api.url)).split("*".repeat(SECRET.length - 2))).toHaveLength(4);
    expect((await fetchFrom(unbound)).split(SECRET)).toHaveLength(4);
  });

  test("G4: no key is in the sandbox's files or processes, in ours, or in the state directory", async () => {
    await box.sh(`curl -i ${BEARER} ${api.url}/echo/identity -o ~/answer`);
    const inside = await out(PRINT_EVERYTHING);
    const read = (path) => {
      try {
        return readFileSync(path, "latin1");
      } catch {
        // It has ended, or runs as another user.
        return "";
      }
    };
    const processes = processesOf(box.id).flatMap((pid) => [
      read(`/proc/${pid}/cmdline`),
      read(`/proc/${pid}/environ`),
    ]);
    const state = textBelow(STATE);
    expect(inside).toContain("made-up-control");
    expect(inside).toContain("x-saw: ***");
    expect(inside).toMatch(/API_KEY=cofferdam/);
    expect(inside).not.toContain("TEST_KEY");
    expect(processes.join("")).toContain("cofferdam");
    expect(state).toContain('"reason":"attached"');
    for (const secret of [SECRET, FILE_SECRET]) expect([inside, ...processes, state].join()).not.toContain(secret);
  });
});

test("G4: a key that the host's shell expanded into the command stops the run, and is not logged", async () => {
  const credentials = { API_KEY: { from: "env:TEST_KEY", hosts: [api.authority] } };
  const policy = `${directory({ "policy.json": JSON.stringify({ egress: api.egress, credentials }) })}/policy.json`;
  const run = (word) => cli(["run", ...on("container"), "--policy", policy, "--", "echo", word], { cwd: directory() });
  expect((await run("harmless")).exitCode).toBe(0);
  const { exitCode, stdout, stderr } = await run(`Authorization: ${SECRET}`);
  expect([exitCode, stdout, stderr]).toEqual([125, "", expect.stringContaining("API_KEY")]);
  expect(stderr + textBelow(STATE)).not.toContain(SECRET);
});
