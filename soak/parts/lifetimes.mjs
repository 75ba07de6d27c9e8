// Many sandboxes live and end in one process, in every way that they can, and leave nothing.
import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { kill } from "../../dist/index.js";
import { startUpstream } from "../../test/support/upstream.ts";
import { Leaks, proveLeakChecks } from "../lib/leaks.mjs";
import { directory, eventually, sandbox, verifiedLog } from "../lib/stage.mjs";

/** Lifetimes at scale 1. A tier's share falls as its start gets dearer. */
const MIX = { container: 9845, gvisor: 100, wasm: 50, microvm: 5 };
const AT_ONCE = 4;
const CHECKS = 10;
/** A timer may hold a closed sandbox for this long. */
const LINGERING_MS = 15_000;
const MIB = 2 ** 20;
/** Over 8,000 lifetimes, this shows a leak of 400 bytes in each. */
const MOST_GROWTH = { heap: 3 * MIB, resident: 64 * MIB };

async function memory() {
  // The second pass takes what finalizers let go of.
  for (let pass = 0; pass < 2; pass++) await new Promise(setImmediate).then(() => globalThis.gc());
  const { heapUsed, external, rss } = process.memoryUsage();
  return { heap: heapUsed + external, resident: rss };
}

const grown = (before, after) => Object.keys(MOST_GROWTH).filter((of) => after[of] - before[of] > MOST_GROWTH[of]);

async function proveMemoryCheck() {
  const before = await memory();
  const kept = Buffer.alloc(2 * MOST_GROWTH.resident, 1);
  assert.deepEqual(grown(before, await memory()), ["heap", "resident"], `${kept.length} bytes went unnoticed`);
}

const say = (box) => box.exec(box.isolation === "wasm" ? ["js", "say.js"] : ["echo", "said"]);
const linger = (box) =>
  box.exec(box.isolation === "wasm" ? ["js", "wait.js"] : ["sh", "-c", "setsid sleep 99 & sleep 99"]);
const FILES = { "say.js": 'console.log("said")', "wait.js": "setTimeout(() => {}, 99000)", ".env": "KEY=made-up" };

/** What a sandbox does, each with how often. One that gives an ending has ended it so. */
function waysFor(api) {
  const way = (weight, live, policy) => ({ weight, live, policy });
  const credentials = { KEY: { from: "env:SOAK_KEY", hosts: [api.authority] } };
  const calling = `curl -s refused.example.test; curl -sS -H "Authorization: Bearer $KEY" ${api.url}`;
  return {
    "runs a program": way(74, async (box) => assert.equal((await say(box)).stdout, "said\n")),
    "is closed while busy": way(10, async (box) => {
      linger(box).catch(() => {});
      await say(box);
    }),
    "writes, and is discarded": way(6, (box) => box.files.write("new", "text")),
    "writes, and is applied": way(2, async (box) => {
      await box.files.write("new", box.id);
      await box.apply();
      assert.equal(readFileSync(join(box.workspace, "new"), "utf8"), box.id);
    }),
    "calls out": way(
      1,
      async (box) =>
        assert.match((await (box.isolation === "wasm" ? say(box) : box.sh(calling))).stdout, /(ok|said\n)$/),
      { egress: api.egress, credentials },
    ),
    "is closed while paused": way(3, (box) => box.pause()),
    "is killed": way(1, (box) => kill({ run: box.id }).then(() => "killed")),
    "times out": way(2, (box) => box.ended.then(() => "timeout"), { limits: { timeout: "20ms", memory: "256MiB" } }),
    forks: way(1, async (box) => {
      const fork = await box.fork();
      await say(fork).finally(() => fork.discard());
    }),
  };
}

export async function run({ share, trial, fail, dice, count, peak, microvm, full }) {
  process.env.SOAK_KEY = "made-up-key-0123456789";
  const api = await startUpstream();
  const ways = waysFor(api);
  const weighted = Object.entries(ways).flatMap(([name, { weight }]) => Array(weight).fill(name));

  /** A supervisor holds the promise of its end, so none is left once these are collected. */
  const ends = [];
  const live = (tier, n, way) =>
    trial(`${tier} ${n}`, async ({ pick }, notes) => {
      const name = way ?? pick(weighted);
      notes.push(name);
      const path = directory(FILES);
      const box = await sandbox(tier, path, ways[name].policy);
      ends.push({ end: new WeakRef(box.ended), notes });
      const ending = await ways[name].live(box).finally(() => box.discard());
      const receipt = await box.ended;
      assert.deepEqual([receipt.ending, receipt.warnings], [typeof ending === "string" ? ending : "closed", []]);
      assert.equal(verifiedLog(box.id).at(-1).type, "run.end");
      rmSync(path, { recursive: true });
    });

  // Each way is taken at least once, and what it opens for good on first use is no leak.
  const tiers = Object.keys(MIX).filter((tier) => microvm || tier !== "microvm");
  for (const way of Object.keys(ways)) await live("container", way, way);
  for (const kind of await proveLeakChecks()) peak(`not run: the check for ${kind}, as there are none here`, 1);
  await proveMemoryCheck();

  const { next } = dice("order");
  const queue = tiers
    .flatMap((tier) => share(MIX[tier]).map((n) => ({ tier, n, place: next() })))
    .sort((a, b) => a.place - b.place);
  const [leaks, batch] = [new Leaks(), Math.ceil(queue.length / CHECKS)];
  const samples = [];
  for (let first = 0; first < queue.length; first += batch) {
    const waiting = queue.slice(first, first + batch);
    const work = async () => {
      for (let one = waiting.shift(); one; one = waiting.shift()) {
        await live(one.tier, one.n);
        count(`lifetimes on ${one.tier}`);
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    await trial(`check ${samples.length + 1}`, () => leaks.requireNone("with every sandbox closed"));
    await eventually(() => memory().then(() => !ends.some(({ end }) => end.deref())), LINGERING_MS);
    for (const { end, notes } of ends.splice(0)) if (end.deref()) fail(`${notes.join(", ")}: it is still in memory`);
    samples.push(await memory());
    if (full) console.log(`After ${first + batch} lifetimes, in bytes: ${JSON.stringify(samples.at(-1))}`);
  }
  peak("sandboxes at once, in each lane", AT_ONCE);
  // Until some hundreds have lived, what grows is code that is loaded and compiled.
  if (!full) return;
  const [early, last] = [samples[1], samples.at(-1)];
  for (const of of Object.keys(MOST_GROWTH)) peak(`${of} growth, KiB`, Math.round((last[of] - early[of]) / 1024));
  assert.deepEqual(grown(early, last), [], `memory is not flat: ${JSON.stringify(samples)}`);
}
