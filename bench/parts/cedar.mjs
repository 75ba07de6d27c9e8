// What Cedar adds to a start and to a decision, and that a run which names no Cedar file never loads it.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading } from "../compare.mjs";

const CLI = fileURLToPath(new URL("../../dist/cofferdam.cjs", import.meta.url));
const CALLS = 500;
const RULE = `permit (principal, action == Action::"tool", resource)
  when { context.input.hasTag("n") && context.input.getTag("n").number >= 0 };`;
/** Prints the path of each of Cedar's modules as it is loaded. */
const WATCH = `const Module = require("node:module"), load = Module.prototype.load;
  Module.prototype.load = function (path) { if (path.includes("cedar-wasm")) console.log(path); return load.call(this, path); };`;

function starts(directory, policies) {
  const env = { PATH: process.env.PATH, COFFERDAM_HOME: process.env.COFFERDAM_HOME };
  writeFileSync(join(directory, "watch.cjs"), WATCH);
  return policies.map((policy, index) => {
    const file = join(directory, `${index}.json`);
    writeFileSync(file, JSON.stringify(policy));
    const command = ["-r", join(directory, "watch.cjs"), CLI, "run", "--policy", file, "--", "true"];
    return () => execFileSync(process.execPath, command, { env, stdio: "pipe", encoding: "utf8" });
  });
}

async function timeCalls([box, next]) {
  const began = performance.now();
  for (let count = 0; count < CALLS; count++) {
    const { allowed, reason } = await box.authorize({ tool: "t", input: { n: next() } });
    if (!allowed) throw new SetupError(`a call was refused: ${reason}`);
  }
  return (1000 * (performance.now() - began)) / CALLS;
}

export async function cedar() {
  const { Sandbox } = await import("../../dist/index.js");
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const [path, file] = [join(directory, "workspace"), join(directory, "rules.cedar")];
  mkdirSync(path);
  writeFileSync(file, RULE);
  const policies = [{ allow: [{ tool: "t" }] }, { cedar: [file] }].map((authorization) => ({
    ...{ profile: "trusted", workspace: { path }, authorization },
  }));
  const boxes = [];
  try {
    heading("Time for `run -- true` in the container");
    const [plain, withCedar] = starts(directory, policies);
    await compare({ "with short rules": plain, "with a Cedar file": withCedar }, 7, "ms", (run) => {
      const began = performance.now();
      run();
      return performance.now() - began;
    });

    heading("Time to decide and log one tool call");
    for (const policy of policies) boxes.push(await Sandbox.create(policy));
    let serial = 0;
    const routes = {
      "a short rule": [boxes[0], () => 0],
      "Cedar, the same call again": [boxes[1], () => 0],
      "Cedar, a new call": [boxes[1], () => ++serial],
    };
    await compare(routes, 5, "µs", timeCalls);
    return [
      { name: "Cedar's code loaded without / with a Cedar file", ratio: plain().length / withCedar().length, most: 0 },
    ];
  } finally {
    await Promise.all(boxes.map((box) => box.close()));
    rmSync(directory, { recursive: true, force: true });
  }
}
