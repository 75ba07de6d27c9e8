// A real OAuth server fails at the start of a run, in the middle and at the end.
import assert from "node:assert/strict";
import { hostRequest } from "../../src/host-request.ts";
import { startOAuth } from "../../test/support/servers/oauth.ts";
import { startUpstream } from "../../test/support/upstream.ts";
import { Leaks } from "../lib/leaks.mjs";
import { cli, directory, eventually, hasten, policyFor, runOf, sandbox, succeed, timed } from "../lib/stage.mjs";

const FAULTS = {
  resets: (request) => request.socket.destroy(),
  "answers 503": (_request, response) => response.writeHead(503).end("down"),
  stalls: () => {},
};
/** A call to a minter has 15 seconds, and a command waits 2 of those. */
const UNRELATED_MS = 8000;
/** Longer than a command waits. */
const SLOWLY_MS = 3500;

export async function run({ trial, count, peak, full }) {
  const [oauth, api] = [await startOAuth(), await startUpstream()];
  process.env.SOAK_KEY = oauth.key;
  const [serve] = oauth.server.listeners("request");
  let fault;
  oauth.server.removeAllListeners("request").on("request", (request, response) => {
    const delay = fault === "is slow" && request.method === "POST" ? SLOWLY_MS : 0;
    setTimeout(FAULTS[fault] ?? serve, delay, request, response);
  });
  const isLive = async (token) => {
    const request = { headers: { authorization: `Bearer ${token}` }, ca: [oauth.ca] };
    return (await hostRequest(new URL("/api", oauth.mint.issuer), request)).status === 200;
  };
  const minted = (mint = {}) => ({
    egress: api.egress,
    credentials: { KEY: { from: "env:SOAK_KEY", hosts: [api.authority], mint: { ...oauth.mint, ...mint } } },
  });
  const leaks = new Leaks();

  async function atTheStart(how) {
    fault = how;
    const { exitCode, stdout, stderr } = await cli(...runOf(policyFor("container", directory(), minted()), "echo ran"));
    assert.deepEqual([exitCode, stdout], [125, ""], "G1: it ran without its credential");
    assert(stderr.includes(oauth.mint.issuer), `it does not name the minter: ${stderr}`);
  }

  async function atTheEnd(how) {
    const boxes = await Promise.all([1, 2, 3].map(() => sandbox("container", directory(), minted())));
    const tokens = oauth.issued.slice(-boxes.length);
    fault = how;
    for (const { warnings } of await Promise.all(boxes.map((box) => box.close())))
      assert.match(`${warnings}`, /not revoked/);
    hasten();
    const [{ stderr }, wait] = await timed(() => cli("ps"));
    assert.match(stderr, /not revoked/);
    peak("longest wait of an unrelated command, ms", Math.round(wait));
    assert(!full || wait < UNRELATED_MS, `an unrelated command waited ${wait} ms`);
    fault = "is slow";
    assert(await isLive(tokens[0]), "the control: a token that is not revoked is alive");
    hasten();
    await succeed("ps");
    for (const token of tokens) {
      assert(await eventually(async () => !(await isLive(token))), "G5: the minter is back, and a token is alive");
    }
    fault = undefined;
    hasten();
    await succeed("ps");
  }

  async function inTheMiddle(how) {
    const box = await sandbox("container", directory(), minted({ clientId: "brief" }));
    const call = async () => (await box.sh(`sleep 0.2; curl -s -H "Authorization: Bearer $KEY" ${api.url}`)).stdout;
    try {
      fault = how;
      assert(await eventually(async () => (await call()).includes(oauth.mint.issuer)), "no request is refused");
      fault = undefined;
      assert(await eventually(async () => (await call()) === "ok"), "the minter is back, and requests are refused");
      const sent = api.requests.map(({ headers }) => headers.authorization.replace("Bearer ", ""));
      assert(
        sent.every((token) => oauth.issued.includes(token)),
        "something other than a minted token was sent",
      );
    } finally {
      await box.close();
    }
  }

  // Waiting for a stall to be given up, or for a token to expire, is for the full form.
  const [faults, stages] = full
    ? [Object.keys(FAULTS), { atTheStart, inTheMiddle, atTheEnd }]
    : [["resets"], { atTheStart, atTheEnd }];
  for (const how of faults) {
    for (const [name, stage] of Object.entries(stages)) {
      await trial(`${name}, it ${how}`, () => stage(how));
      fault = undefined;
      count("outages");
    }
  }
  await leaks.requireNone("afterwards");
}
