// The disk fills at a random point of each operation. It must fail by name or succeed, and lose and leak nothing.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, statfsSync } from "node:fs";
import { join } from "node:path";
import { Sandbox } from "../../dist/index.js";
import { Leaks } from "../lib/leaks.mjs";
import { CHECK_IMAGE, startRegistry } from "../lib/registry.mjs";
import {
  cli,
  directory,
  eventually,
  hasten,
  listing,
  mount,
  policyFor,
  runOf,
  sandbox,
  start,
  state,
  succeed,
  verifiedLog,
} from "../lib/stage.mjs";
import { project, requireKept, requireUntouched, requireWhole, WORK, worked } from "../lib/work.mjs";

/** Trials of each operation, at scale 1. */
const TRIALS = 12;
const ROOMY = "size=256m,nr_inodes=100000";
const NAMED = /no space left|disk .*is full/i;

/** A tmpfs whose free pages or inodes can be set. */
function smallDisk() {
  const path = directory();
  mount("-t", "tmpfs", "-o", ROOMY, "small", path);
  return {
    path,
    leave(free, of) {
      const { blocks, bfree, bsize, files, ffree } = statfsSync(path);
      // A size of 0 would mean no limit.
      const size = Math.max(blocks - bfree + free, 1) * bsize;
      mount("-o", `remount,${of === "pages" ? `size=${size}` : `nr_inodes=${files - ffree + free}`}`, path);
    },
    widen: () => mount("-o", `remount,${ROOMY}`, path),
    remove: () => execFileSync("umount", ["--lazy", path]),
  };
}

/** Gives whether it succeeded. */
function judge({ exitCode, stderr }) {
  assert(!/unexpected failure|\n +at /.test(stderr), `it shows a stack: ${stderr}`);
  assert(exitCode === 0 || NAMED.test(stderr), `it exits with ${exitCode}, and does not say why: ${stderr}`);
  return exitCode === 0;
}

async function liveWorker(path) {
  const worker = start(runOf(policyFor("container", path), `${WORK} && echo worked && cat`));
  assert(await eventually(() => worker.stdout.includes("worked")), worker.stderr);
  return worker;
}

async function holderOfWork() {
  const runs = JSON.parse(await succeed("ps", "--all", "--json"));
  return runs.find(({ status }) => status === "unapplied")?.id ?? assert.fail("G6: no run has the work");
}

/**
 * Each calls `fill` when it is ready, and `free` when it has failed or succeeded. `room` is about what it needs, in pages
 * and in inodes.
 */
const operations = (registry) => ({
  "a start, in the library": {
    room: { pages: 14, inodes: 60 },
    async attempt({ path, fill, free }) {
      fill();
      const outcome = await sandbox("container", path).then(
        (box) =>
          box.close().then(({ ending, detail }) => ({ exitCode: ending === "closed" ? 0 : 1, stderr: `${detail}` })),
        (error) => ({ exitCode: 1, stderr: error.name === "CofferdamError" ? error.message : error.stack }),
      );
      await free(outcome);
    },
  },
  "the end of a run": {
    room: { pages: 3, inodes: 3 },
    async attempt({ path, fill, free }) {
      const worker = await liveWorker(path);
      fill();
      worker.child.stdin.end();
      await free(await worker.done);
      await succeed(...runOf(policyFor("container", path), "true", ["--continue", await holderOfWork()]));
      await requireKept(await holderOfWork(), path);
    },
  },
  "the kill switch": {
    room: { pages: 2, inodes: 2 },
    async attempt({ path, fill, free }) {
      const worker = await liveWorker(path);
      fill();
      const outcome = await cli("kill", "--all");
      assert(await eventually(() => worker.isOver, 20_000), `the run goes on: ${outcome.stderr}`);
      await free(outcome);
      await requireKept(await holderOfWork(), path);
    },
  },
  "the clean-up after a crash": {
    room: { pages: 2, inodes: 2 },
    async attempt({ path, fill, free }) {
      const worker = await liveWorker(path);
      worker.child.kill("SIGKILL");
      await worker.done;
      fill();
      await free(await cli("ps"));
      await requireKept(await holderOfWork(), path);
    },
  },
  "--continue": {
    room: { pages: 18, inodes: 70 },
    async attempt({ path, fill, free }) {
      const id = await worked(path);
      fill();
      await free(await cli(...runOf(policyFor("container", path), "true", ["--continue", id])));
      await requireKept(await holderOfWork(), path);
    },
  },
  apply: {
    room: { pages: 12, inodes: 16 },
    async attempt({ path, fill, free }) {
      const id = await worked(path);
      fill();
      const outcome = await cli("apply", id);
      if (outcome.exitCode !== 0) requireUntouched(path);
      await free(outcome);
      requireWhole(path, "after the next command");
      await requireKept(id, path);
    },
  },
  discard: {
    room: { pages: 1, inodes: 1 },
    async attempt({ path, fill, free }) {
      const id = await worked(path);
      fill();
      assert(await free(await cli("discard", id)), "the command that frees space needs some");
    },
  },
  "a snapshot": {
    room: { pages: 10, inodes: 8 },
    async attempt({ path, fill, free }) {
      const worker = await liveWorker(path);
      fill();
      const isTaken = await free(await cli("snapshot", "last"), { live: 1 });
      const saved = await Sandbox.snapshots();
      assert.equal(saved.length, Number(isTaken));
      for (const snapshot of saved) await Sandbox.removeSnapshot(snapshot);
      worker.child.stdin.end();
      judge(await worker.done);
      await requireKept(await holderOfWork(), path);
    },
  },
  "a pull": {
    room: { pages: 900, inodes: 350 },
    async attempt({ path, fill, free }) {
      fill();
      await free(await cli("image", "pull", registry.image));
      const box = await sandbox("container", path, { image: registry.image });
      assert.equal((await box.sh(CHECK_IMAGE).finally(() => box.close())).stdout, "whole");
    },
  },
});

export async function run({ share, trial, count }) {
  const all = Object.entries(operations(await startRegistry()));
  for (const n of share(TRIALS * all.length, all.length)) {
    await trial(`${n}`, async ({ pick, below, chance }, notes) => {
      const [name, { room, attempt }] = all[n % all.length];
      const disk = smallDisk();
      // With both on one disk, apply stages its files in the state directory, and otherwise in the workspace.
      const where = name === "apply" ? pick(["the state", "the workspace", "both"]) : "the state";
      const path = where === "the state" ? project() : join(disk.path, "project");
      if (where !== "the state") cpSync(project(), path, { recursive: true });
      process.env.COFFERDAM_HOME = join(where === "the workspace" ? directory() : disk.path, "state");
      // Each operation's first trial has no room at all.
      const of = n < all.length || chance(0.6) ? "pages" : "inodes";
      const left = n < all.length ? 0 : below(room[of] + 1);
      notes.push(name, `${left} ${of} left for ${where}`);
      const leaks = new Leaks();

      async function free(outcome, { live = 0 } = {}) {
        disk.widen();
        const succeeded = judge(outcome);
        count(succeeded ? "operations that fitted" : "operations that were refused, by name");
        hasten();
        assert(JSON.parse(await succeed("ps", "--json")).length <= live, "G10: a run that is over is listed as live");
        return succeeded;
      }

      try {
        await attempt({ path, fill: () => disk.leave(left, of), free });
        for (const id of listing(state("runs"))) verifiedLog(id);
        await leaks.requireNone("once there is room again");
      } finally {
        disk.remove();
      }
    });
  }
}
