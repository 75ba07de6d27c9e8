// Times `exec` in one sandbox while another, under the same supervisor, is held at a limit.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { startUpstream } from "../../test/support/upstream.ts";
import { Leaks } from "../lib/leaks.mjs";
import { directory, eventually, sandbox, timed } from "../lib/stage.mjs";

const MOST_RATIO = 3;
const LOADS = readFileSync(new URL("../lib/loads.py", import.meta.url), "utf8");
const LIMITS = { pids: 64, memory: "256MiB" };

const logged = (pattern) => (box) => box.events().some((event) => pattern.test(JSON.stringify(event)));
/** How each load shows that it is at its limit. One that says "there" has done its part at least once. */
const PROOFS = {
  processes: logged(/"type":"limit".*"target":"pids"/),
  memory: () => true,
  output: () => true,
  connections: logged(/"deny".*connections/),
  refusals: logged(/"deny".*refused\.example/),
};

export async function run({ trial, peak, full }) {
  const api = await startUpstream({ protocol: "http" });
  api.server.keepAliveTimeout = 0;
  const [leaks, samples] = [new Leaks(), full ? 60 : 5];
  const quiet = await sandbox("container");

  async function measure() {
    const times = [];
    while (times.length < samples) {
      const [{ exitCode }, time] = await timed(() => quiet.exec(["true"]));
      assert.equal(exitCode, 0);
      times.push(time);
    }
    return times;
  }
  const median = (times) => times.sort((a, b) => a - b)[times.length >> 1];

  await measure();
  for (const [kind, isAtLimit] of Object.entries(PROOFS)) {
    await trial(kind, async () => {
      const noisy = await sandbox("container", directory(), { egress: api.egress, limits: LIMITS });
      try {
        const load = noisy.spawn(["/usr/bin/python3", "-c", LOADS, kind, api.host, `${api.port}`]);
        let [said, hasEnded] = ["", false];
        load.stdout.resume();
        load.stderr.on("data", (text) => (said += text));
        load.exited.finally(() => (hasEnded = true)).catch(() => {});
        const isThere = () => said.includes("there") && isAtLimit(noisy);
        assert((await eventually(() => hasEnded || isThere())) && !hasEnded, `it is not at its limit: ${said}`);
        // Turn by turn, so that a slow moment of the machine falls on both.
        const times = { pressed: [], paused: [] };
        for (let round = 0; round < (full ? 5 : 1); round++) {
          times.pressed.push(...(await measure()));
          await noisy.pause();
          times.paused.push(...(await measure()));
          await noisy.resume();
        }
        assert(!hasEnded, `the load has ended: ${said}`);
        const ratio = median(times.pressed) / median(times.paused);
        peak(`exec beside ${kind}, against its quiet time${full ? "" : " (not judged)"}`, Number(ratio.toFixed(2)));
        assert(!full || ratio <= MOST_RATIO, `exec takes ${ratio.toFixed(1)} times as long`);
      } finally {
        await noisy.close();
      }
    });
  }
  await quiet.close();
  await leaks.requireNone("afterwards");
}
