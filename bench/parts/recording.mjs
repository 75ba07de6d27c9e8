// What recording costs: an `npm install` and a C build, in a sandbox that records and in one that does not.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading } from "../compare.mjs";
import { CLEAN, servePackages, WORK } from "../project.mjs";

/** src/sandbox/recording/boundary.ts looks for it. No policy, flag or variable has the same effect. */
const UNRECORDED = Symbol.for("cofferdam.benchmark.unrecorded");
const HOST = "packages.example.test";
const ROUNDS = 7;

async function time(box, script) {
  await box.exec(["sh", "-c", CLEAN]);
  const began = performance.now();
  const { exitCode, stderr } = await box.exec(["sh", "-c", script]);
  if (exitCode !== 0) throw new SetupError(`${script} exited with ${exitCode}\n${stderr}`);
  return performance.now() - began;
}

async function measure(tier, create) {
  const recorded = await create();
  globalThis[UNRECORDED] = true;
  const unrecorded = await create().finally(() => delete globalThis[UNRECORDED]);
  const targets = [];
  for (const [name, script] of Object.entries(WORK)) {
    heading(`${name}, on ${tier}`);
    const [cost, base] = await compare({ recorded, unrecorded }, ROUNDS, "ms", (box) => time(box, script));
    targets.push({ name: `${name} on ${tier}, recorded / not`, ratio: cost / base, most: 1.1 });
  }
  const [{ refused }] = await Promise.all([recorded.close(), unrecorded.close()]);
  if (refused.length > 0) throw new SetupError(`the receipt is not quiet: ${JSON.stringify(refused)}`);
  return targets;
}

export async function recording() {
  const { Sandbox } = await import("../../dist/index.js");
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const server = await servePackages(directory);
  const path = join(directory, "workspace");
  server.furnish(path, HOST);
  const egress = { allow: [`${HOST}:${server.port}`], pin: { [HOST]: "127.0.0.1" } };
  const [boxes, targets] = [[], []];
  try {
    for (const isolation of ["container", "gvisor"]) {
      const create = async () => {
        boxes.push(await Sandbox.create({ profile: "trusted", isolation, egress, workspace: { path } }));
        return boxes.at(-1);
      };
      targets.push(...(await measure(isolation, create)));
    }
    return targets;
  } finally {
    await Promise.all(boxes.map((box) => box.close()));
    server.close();
    rmSync(directory, { recursive: true, force: true });
  }
}
