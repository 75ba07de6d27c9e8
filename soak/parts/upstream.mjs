// A server resets or stalls, at each stage of an exchange. The workload must hear of it, and the gateway go on.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { startUpstream } from "../../test/support/upstream.ts";
import { Leaks } from "../lib/leaks.mjs";
import { CHECK_IMAGE, startRegistry } from "../lib/registry.mjs";
import { directory, eventually, sandbox } from "../lib/stage.mjs";

const TRIALS = 200;
/** Each begins an answer and leaves it unfinished. */
const STAGES = {
  "before the answer": () => {},
  "after the head": (response) => response.writeHead(200, { "content-length": 99_999 }).write(""),
  "in a body of known length": (response, size) =>
    response.writeHead(200, { "content-length": 99_999 }).write(Buffer.alloc(size)),
  "in a body of unknown length": (response, size) => response.write(Buffer.alloc(size)),
};
const TIMED_OUT = 28;

async function startFaulty(protocol) {
  const sockets = new Set();
  const faulty = await startUpstream({
    protocol,
    async handler(request, response) {
      request.resume();
      if (request.url === "/well") return response.end("ok");
      faulty.open = true;
      response.on("close", () => (faulty.open = false));
      const { stage, size, resets } = faulty.fault;
      STAGES[stage](response, size);
      if (!resets) return;
      await sleep(5);
      for (const socket of sockets) socket.resetAndDestroy();
    },
  });
  faulty.server.on("connection", (socket) => sockets.add(socket.on("close", () => sockets.delete(socket))));
  return faulty;
}

async function exchange(box, server, { pick, chance, below }, notes) {
  server.fault = { stage: pick(Object.keys(STAGES)), size: 1 + below(90_000), resets: chance(0.8) };
  const [version, isWarm] = [server.url.startsWith("https") ? pick(["--http1.1", "--http2"]) : "", chance(0.5)];
  notes.push(version, JSON.stringify(server.fault), `warm: ${isWarm}`);
  const curl = `curl -sS --fail ${version} -H "Authorization: Bearer $KEY"`;
  const requireWell = async () => assert.equal((await box.sh(`${curl} ${server.url}/well`)).stdout, "ok");
  if (isWarm) await requireWell();
  server.requests.length = 0;
  const client = box.spawn(["sh", "-c", `exec ${curl} --max-time 50 -o /dev/null -d order ${server.url}/broken`]);
  if (!server.fault.resets) {
    assert(await eventually(() => server.open), "the request does not arrive");
    await requireWell();
    client.kill();
    assert(await eventually(() => !server.open, 20_000), "its client has gone, and it stays open");
  }
  const exitCode = await client.exited;
  assert.notEqual(exitCode, 0, "a broken answer passed for a whole one");
  assert.notEqual(exitCode, TIMED_OUT, "the client was left waiting");
  assert(server.requests.filter(({ method }) => method === "POST").length <= 1, "a POST was sent again");
  await requireWell();
}

async function pullThroughResets({ below }) {
  const registry = await startRegistry();
  let resets = 2;
  registry.send = (response, body) => {
    if (body.length < 10_000 || resets-- <= 0) response.end(body);
    else response.write(body.subarray(0, below(body.length)), () => response.socket?.resetAndDestroy());
  };
  const box = await sandbox("container", directory(), { image: registry.image }).finally(registry.close);
  assert.equal((await box.sh(CHECK_IMAGE).finally(() => box.close())).stdout, "whole");
  assert(resets < 0);
}

export async function run({ share, trial, count }) {
  process.env.SOAK_KEY = "made-up-key-0123456789";
  const [http, https, h2] = await Promise.all(["http", "https", "h2"].map(startFaulty));
  const bound = ({ egress, authority }) => ({
    egress,
    credentials: { KEY: { from: "env:SOAK_KEY", hosts: [authority] } },
  });
  const routes = [
    ["HTTP", http, { egress: http.egress }],
    ["HTTPS", https, bound(https)],
    ["HTTP/2", h2, bound(h2)],
    ["a tcp:// rule", http, { egress: { ...http.egress, allow: [`tcp://${http.authority}`] } }],
  ];
  const leaks = new Leaks();
  for (const [name, server, policy] of routes) {
    const box = await sandbox("container", directory(), policy);
    for (const n of share(TRIALS / routes.length, 2)) {
      await trial(`${name} ${n}`, (dice, notes) => exchange(box, server, dice, notes));
      count(server.fault.resets ? "resets" : "stalls");
    }
    await box.close();
  }
  await trial("a pull", pullThroughResets);
  await leaks.requireNone("afterwards");
}
