// What a supervisor is doing when it is killed. A scene starts the victim, lets it play, and gives the checks of its own
// that follow the next command. It must also play to its end with no kill, which is the rehearsal.
import assert from "node:assert/strict";
import { Sandbox } from "../../dist/index.js";
import { CHECK_IMAGE } from "./registry.mjs";
import { cli, contentsOf, eventually, listing, sandbox, state, succeed, verifiedLog } from "./stage.mjs";
import { AFTER, requireKept, requireUntouched, requireWhole, WORK, worked } from "./work.mjs";

const unapplied = (runs) => runs.filter(({ status }) => status === "unapplied").map(({ id }) => id);

/** Work that the workload has reported must be there. Any other is partial, and is discarded. */
async function settleWork({ path, victim }, runs) {
  requireUntouched(path);
  const [id] = unapplied(runs);
  if (victim.stdout.includes("worked")) await requireKept(id ?? assert.fail("G6: no run has the work"), path);
  else if (id) await succeed("discard", id);
}

const said = ({ victim }, text, stream = "stdout") => eventually(() => victim.isOver || victim[stream].includes(text));

/** From the first instruction to the exit, in a state directory that is new. */
async function firstRun(play) {
  play.arm();
  play.run(`${WORK} && echo worked; ${play.calls}`).child.stdin.end();
  return (runs) => settleWork(play, runs);
}

async function continuing(play) {
  const earlier = await worked(play.path);
  play.arm();
  play.run("true", ["--continue", earlier]).child.stdin.end();
  return async (runs) => {
    requireUntouched(play.path);
    const holders = unapplied(runs);
    assert.equal(holders.length, 1, `G6: the work is in ${holders.length} runs`);
    await requireKept(holders[0], play.path);
  };
}

async function apply(play) {
  const id = await worked(play.path);
  play.arm();
  await play.start(["apply", id]).done;
  await play.quiet();
  // Only a kill that also took its helpers leaves that to the next command.
  if (!play.isTotal) requireWhole(play.path, "with no further command");
  return async (runs) => {
    requireWhole(play.path, "after the next command");
    const isApplied = contentsOf(play.path).added !== undefined;
    assert.deepEqual(unapplied(runs), isApplied ? [] : [id], "ps is wrong about what is unapplied");
    await requireKept(id, play.path);
  };
}

async function pull(play) {
  const { image } = play.servers.registry;
  play.arm();
  play.start(["image", "pull", image]);
  return async () => {
    await play.leaks.requireNone("G10: after the next command", ["files"]);
    const box = await sandbox("container", play.path, { image });
    assert.equal((await box.sh(CHECK_IMAGE).finally(() => box.close())).stdout, "whole");
  };
}

async function snapshot(play) {
  const victim = play.run(`${WORK} && echo worked && cat`);
  await said(play, "worked");
  play.arm();
  const taken = await cli("snapshot", "last");
  victim.child.stdin.end();
  return async (runs) => {
    const [saved] = await Sandbox.snapshots();
    assert.equal(listing(state("snapshots")).length, saved ? 1 : 0, "a snapshot is there in part");
    if (taken.exitCode === 0) assert.equal(saved?.id, taken.stdout.trim(), "a snapshot that was reported is lost");
    if (saved) {
      const copy = await sandbox(play.tier, play.path, {}, { from: saved });
      const { stdout } = await copy.sh("cat added was-file/link").finally(() => copy.discard());
      assert.equal(stdout, AFTER.added + AFTER.same, "a snapshot lacks the work");
      await Sandbox.removeSnapshot(saved);
    }
    await settleWork(play, runs);
  };
}

async function approval(play) {
  const { api } = play.servers;
  const post = `curl -s -H "Authorization: Bearer $KEY" -d order ${api.url}`;
  const victim = play.run(`${WORK} && echo worked && read go && ${post}`);
  await said(play, "worked");
  play.arm();
  victim.child.stdin.end("\n");
  await said(play, "an action is held", "stderr");
  const posts = () => api.requests.filter(({ method }) => method === "POST").length;
  assert.equal(posts(), 0, "G9: it happened before its approval");
  const id = JSON.parse(await succeed("approvals", "--json"))[0]?.id;
  if (id) await cli("approve", id);
  return async (runs) => {
    const before = posts();
    if (id) assert.equal((await cli("approve", id)).exitCode, 125, "G9: a dead run took an approval");
    const approved = verifiedLog(runs[0].id).some(({ type, decision }) => type === "approval" && decision === "allow");
    assert(posts() === before && before <= Number(approved), `G9: it happened ${posts()} times, approved: ${approved}`);
    if (!victim.signal) assert.equal(before, 1, "the control: with no kill, the approved request arrives");
    await settleWork(play, runs);
  };
}

/** `kills` is at scale 1. A scene that is `fresh` has a state directory of its own, and one with `tiers` a workload. */
export const SCENES = {
  "start-up and a whole run": { play: firstRun, kills: 110, tiers: true },
  "the first start-up": { play: firstRun, kills: 30, fresh: true },
  "start-up with --continue": { play: continuing, kills: 50 },
  apply: { play: apply, kills: 110 },
  "a pull": { play: pull, kills: 60, fresh: true },
  "a snapshot": { play: snapshot, kills: 70, tiers: true },
  "an approval": { play: approval, kills: 70, tiers: true },
};
