// The WebAssembly tier: a warm `js` evaluation beside srt's time for one command, and what the first ones cost.
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading } from "../compare.mjs";
import { startSrtLibrary } from "../srt-library.mjs";

const JS = ["js", "-e", "console.log(6 * 7)"];
const PYTHON = ["python", "-c", "print(6 * 7)"];
/** Back to back, so that each evaluation also pays for the one before it. */
const BATCH = 10;

async function evaluate(box, command, times = 1) {
  const began = performance.now();
  for (let count = 0; count < times; count++) {
    const { stdout, stderr } = await box.exec(command);
    if (stdout !== "42\n") throw new SetupError(`${command.join(" ")} printed ${stdout}${stderr}`);
  }
  return (performance.now() - began) / times;
}

async function measure(create, srt) {
  const [container, gvisor] = [await create({ command: JS }), await create()];
  heading(`Time for one evaluation in a running sandbox, ${BATCH} back to back`);
  for (const box of [container, gvisor]) await evaluate(box, JS, 5 * BATCH);
  const warm = {
    "srt, one command from its library": async () => 1000 * (await srt.time()),
    "js, hosted in the container": async () => 1000 * (await evaluate(container, JS, BATCH)),
    "js, hosted in gVisor": async () => 1000 * (await evaluate(gvisor, JS, BATCH)),
  };
  const [command, inContainer, inGvisor] = await compare(warm, 21, "µs", (time) => time());

  heading("Time for `python` after a sandbox's first");
  await evaluate(gvisor, PYTHON);
  await compare({ "python, hosted in gVisor": gvisor }, 5, "ms", (box) => evaluate(box, PYTHON));

  heading("From no sandbox to the end of its first evaluation");
  await compare({ "js, hosted in the container": JS, "python, hosted in gVisor": PYTHON }, 3, "ms", async (first) => {
    const began = performance.now();
    await evaluate(await create({ command: first }), first);
    return performance.now() - began;
  });
  return [
    { name: "warm js in the container / srt's command", ratio: inContainer / command, most: 0.2 },
    { name: "warm js in gVisor / srt's command", ratio: inGvisor / command, most: 0.2 },
  ];
}

export async function wasm() {
  const { Sandbox } = await import("../../dist/index.js");
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const path = join(directory, "workspace");
  mkdirSync(path);
  const srt = await startSrtLibrary();
  const boxes = [];
  try {
    return await measure(async (options) => {
      boxes.push(await Sandbox.create({ isolation: "wasm", workspace: { path } }, options));
      return boxes.at(-1);
    }, srt);
  } finally {
    await Promise.all([srt, ...boxes].map((part) => part.close()));
    rmSync(directory, { recursive: true, force: true });
  }
}
