// The jobs of Cofferdam's library that parts/start.mjs times, under a policy that allows one host, as srt's does.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Sandbox, SandboxPool } from "../dist/index.js";
import { serve } from "./worker.mjs";

const POLICY = { profile: "trusted", isolation: "container", egress: { allow: ["bench.example.test"] } };
const ECHO = ["/bin/echo", "ok"];

function expectOk(output) {
  if (`${output}` !== "ok\n") throw new Error(`echo printed ${output}`);
}

async function untilFirstOutput(obtain) {
  const began = performance.now();
  const box = await obtain();
  const child = box.spawn(ECHO);
  const [output] = await Promise.race([once(child.stdout, "data"), once(child.stdout, "end")]);
  const time = performance.now() - began;
  expectOk(output);
  await box.close();
  return time;
}

async function untilEnd(run) {
  const began = performance.now();
  expectOk((await run()).stdout);
  return performance.now() - began;
}

const [live, pool] = [await Sandbox.create(POLICY), await SandboxPool.create(POLICY, { size: 1 })];
const jobs = {
  create: () => untilFirstOutput(() => Sandbox.create(POLICY)),
  async take() {
    const time = await untilFirstOutput(() => pool.take());
    // Or the next route would share the machine with the pool's own start.
    while (pool.ready === 0) await sleep(5);
    return time;
  },
  exec: () => untilEnd(() => live.exec(ECHO)),
  spawn: () => untilEnd(() => promisify(execFile)(ECHO[0], ECHO.slice(1))),
};
await serve(jobs, () => Promise.all([live.close(), pool.close()]));
