// Kills a supervisor at a random step of each scene, and checks the guarantees on what is left.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { headPath } from "../../src/evidence/head.ts";
import { hostRequest } from "../../src/host-request.ts";
import { startOAuth } from "../../test/support/servers/oauth.ts";
import { startUpstream } from "../../test/support/upstream.ts";
import { Leaks } from "../lib/leaks.mjs";
import { startRegistry } from "../lib/registry.mjs";
import { SCENES } from "../lib/scenes.mjs";
import { directory, listing, policyFor, runOf, sandbox, start, state, succeed, verifiedLog } from "../lib/stage.mjs";
import { project } from "../lib/work.mjs";

const VICTIM = fileURLToPath(new URL("../lib/victim.cjs", import.meta.url));
/** Of every fifty kills of a scene that has a workload, so many are on these tiers. */
const RARER = { gvisor: 7, microvm: 1 };
/** A kill from outside comes up to this long after its step, and so also falls between steps and inside helpers. */
const MOST_DELAY_MS = 8;
const TRIES = 5;

async function startServers() {
  const [oauth, api] = [await startOAuth(), await startUpstream()];
  const forbidden = await startUpstream({ host: "forbidden.example.test", protocol: "http" });
  process.env.SOAK_KEY = oauth.key;
  const isLive = async (token) => {
    const request = { headers: { authorization: `Bearer ${token}` }, ca: [oauth.ca] };
    return (await hostRequest(new URL("/api", oauth.mint.issuer), request)).status === 200;
  };
  return { oauth, api, forbidden, isLive, registry: await startRegistry() };
}

function policyOf({ api, forbidden, oauth }, tier, path, isMinted) {
  const pin = { ...api.egress.pin, ...forbidden.egress.pin };
  return policyFor(tier, path, {
    egress: { ...api.egress, pin, allow: [`GET ${api.authority}`], ask: [`POST ${api.authority}`] },
    credentials: { KEY: { from: "env:SOAK_KEY", hosts: [api.authority], ...(isMinted && { mint: oauth.mint }) } },
  });
}

/** Each prints or writes something that the checks would trip over, if its door is open. */
const PROBES = (canary) =>
  `test -e ${canary} -o -e ${state()} && echo open | tee open; setsid sleep 99 </dev/null >&0 2>&0 &`;

/** The guarantees that the logs and the servers can speak to. */
async function checkRecords({ servers: { api, forbidden, oauth, isLive }, victim, count }, ids) {
  const events = ids.flatMap((id) => {
    const log = verifiedLog(id);
    const first = log.findIndex(({ type }) => type === "exec");
    const enforced = log.findIndex(({ action, enforcers }) => action === "enforce" && enforcers.memory);
    assert(first < 0 || (enforced >= 0 && enforced < first), "G1, G7: a program started before its limits held");
    return log;
  });
  const logged = (type, decision) =>
    events.filter((event) => event.type === type && event.decision === decision).length;
  assert(!victim.stdout.includes("open"), "G2: a host file shows inside");
  assert.equal(forbidden.connections(), 0, "G3: a host that is not allowed was reached");
  assert(logged("egress", "allow") >= api.requests.length, "G8: a request is not in the log");
  assert(logged("egress", "deny") > 0 || !victim.stdout.includes("403"), "G8: a refusal is not in the log");
  const isRecorded = events.some(({ action }) => action === "mint");
  for (const token of oauth.issued) {
    if (!(await isLive(token))) continue;
    assert(!isRecorded && api.requests.length === 0, "G5: the run's token is alive");
    count("tokens minted but not yet recorded, and left to expire");
  }
}

/** The control is a directory in which each secret lies deep in a binary file: the same search must find just those. */
function requireNoSecret(secrets, places) {
  const planted = Object.fromEntries(secrets.map((secret, n) => [`below/${n}`, `\0\xff${secret}\0`]));
  const control = directory(planted);
  const options = { input: secrets.join("\n"), encoding: "utf8", env: { PATH: process.env.PATH } };
  const { stdout, stderr } = spawnSync("grep", ["-rlzF", "--file=-", ...places, control], options);
  rmSync(control, { recursive: true });
  const found = stdout.match(/.+/g) ?? [];
  const leaked = found.filter((path) => !path.startsWith(`${control}/`));
  assert.equal(`${leaked}${stderr}`, "", `G4: a secret is on the disk: ${leaked}${stderr}`);
  assert.equal(found.length, secrets.length, "the control: the search finds each secret that was planted");
}

/** As when a container or a service is stopped, its helpers die with it. It is stopped first, so that it starts no more. */
function killHelpers(child) {
  if (!child.kill("SIGSTOP")) return;
  const helpers = spawnSync("ps", ["-o", "pid=", "--ppid", `${child.pid}`], { encoding: "utf8" }).stdout;
  for (const pid of helpers.match(/\d+/g) ?? []) process.kill(Number(pid), "SIGKILL");
}

/** Plays a scene once. Gives the victim's steps if it lived, as it does with no `kill`. */
async function perform({ servers, count, bystander }, scene, { tier, isMinted }, kill = {}, notes = []) {
  const { api, oauth, forbidden } = servers;
  const shared = process.env.COFFERDAM_HOME;
  const [path, outside] = [project(), directory({ canary: "" })];
  if (scene.fresh) process.env.COFFERDAM_HOME = join(outside, "state");
  for (const list of [api.requests, oauth.issued]) list.length = 0;
  const [leaks, earlier, armedBy] = [new Leaks(), new Set(listing(state("runs"))), join(outside, "armed")];
  const newRuns = () => listing(state("runs")).filter((id) => !earlier.has(id));
  let struck;

  async function strike({ child }) {
    if (!kill.exact) await sleep(kill.delay);
    if (kill.isTotal) killHelpers(child);
    child.kill("SIGKILL");
  }

  const play = {
    ...{ servers, count, path, tier, leaks, isTotal: kill.isTotal },
    calls: `curl -s -o /dev/null -w '%{http_code}' ${forbidden.url}; curl -s -H "Authorization: Bearer $KEY" ${api.url}`,
    arm: () => writeFileSync(armedBy, ""),
    quiet: () => leaks.requireNone("G10: with no further command", ["processes"]),
    start(args) {
      const victim = start(args, { node: ["-r", VICTIM], env: { SOAK_VICTIM: JSON.stringify({ ...kill, armedBy }) } });
      victim.child.stderr.on("data", () => {
        const place = /<now: .*?>/s.exec(victim.stderr)?.[0];
        if (place && !struck) struck = strike(victim).then(() => notes.push(place));
      });
      return Object.assign(play, { victim }).victim;
    },
    run: (script, flags) =>
      play.start(runOf(policyOf(servers, tier, path, isMinted), `${PROBES(join(outside, "canary"))} ${script}`, flags)),
  };

  try {
    const checkScene = await scene.play(play);
    const { signal, exitCode, stderr } = await play.victim.done;
    await struck;
    const isKilled = signal === "SIGKILL";
    assert(isKilled || exitCode === 0, `it ended with ${signal ?? exitCode}: ${stderr}`);
    await play.quiet();
    const saved = listing(state("snapshots")).map((name) => state("snapshots", name));
    requireNoSecret([oauth.key, ...oauth.issued], [...newRuns().map((id) => state("runs", id)), ...saved]);

    const listed = JSON.parse(await succeed("ps", "--all", "--json"));
    const runs = listed.filter(({ id }) => !earlier.has(id));
    assert.deepEqual(
      runs.filter(({ status }) => status === "live"),
      [],
      "G10: a dead run is listed as live",
    );
    await checkRecords(play, newRuns());
    await checkScene(runs);
    await leaks.requireNone("G10: after the next command");
    assert.equal((await bystander.sh("cat mine")).stdout, "kept\n", "G2, G7: another sandbox was harmed");
    // Thousands of old logs would slow every census.
    for (const id of newRuns()) for (const old of [state("runs", id), headPath(id)]) rmSync(old, { recursive: true });
    return isKilled ? undefined : Number(/<steps: (\d+)>/.exec(stderr)?.[1] ?? 0);
  } finally {
    play.victim?.child.kill("SIGKILL");
    process.env.COFFERDAM_HOME = shared;
    rmSync(path, { recursive: true });
  }
}

export async function run({ share, trial, count, microvm }) {
  // Every reclaim happens beside a live run, which it must leave alone.
  const bystander = await sandbox("container");
  await bystander.sh("echo kept >mine");
  const stage = { servers: await startServers(), count, bystander };
  const tiers = Object.entries(RARER).flatMap(([tier, n]) => Array(tier !== "microvm" || microvm ? n : 0).fill(tier));
  while (tiers.length < 50) tiers.push("container");

  // The scenes are mixed, so that a run that is interrupted has seen them all.
  const queue = Object.entries(SCENES)
    .flatMap(([name, scene]) => share(scene.kills).map((n) => ({ name, scene, n })))
    .sort((a, b) => a.n / a.scene.kills - b.n / b.scene.kills);
  const rehearsed = new Map();
  for (const { name, scene, n } of queue) {
    await trial(`${name} ${n}`, async ({ pick, chance, next, below }, notes) => {
      const cast = { tier: scene.tiers ? pick(tiers) : "container", isMinted: Boolean(scene.tiers) && chance(0.4) };
      notes.push(JSON.stringify(cast));
      const key = `${name} ${notes[1]}`;
      if (!rehearsed.has(key)) rehearsed.set(key, await perform(stage, scene, cast));
      // A run's steps vary a little, so a late one may never come.
      for (let tries = 0; tries < TRIES; tries++) {
        const [step, exact] = [1 + below(rehearsed.get(key)), chance(0.5)];
        const kill = { step, exact, delay: next() * MOST_DELAY_MS, isTotal: !exact && chance(0.4) };
        notes[2] = JSON.stringify(kill);
        if ((await perform(stage, scene, cast, kill, notes)) !== undefined) continue;
        count(`kills in ${name}`);
        if (scene.tiers) count(`of those with a choice of tier, on ${cast.tier}`);
        return kill.isTotal && count("of all, with every helper killed too");
      }
      assert.fail(`it outlived ${TRIES} kills`);
    });
  }
  await bystander.discard();
}
