// What recording costs: an `npm install` and a C build, in a sandbox that records and in one that does not.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ROOT, SetupError } from "../../scripts/lib/process.mjs";
import { compare } from "../compare.mjs";

/** src/sandbox/boundary.ts looks for it. No policy, flag or variable has the same effect. */
const UNRECORDED = Symbol.for("cofferdam.benchmark.unrecorded");
const HOST = "packages.example.test";
const PACKAGES = { count: 150, largest: 300_000 };
const ROUNDS = 7;
const WORK = {
  "npm install": "npm install --cache /tmp/cache --ignore-scripts --no-audit --no-fund --no-update-notifier",
  "C build": "cd native && ls launch/*.c guest/*.c | xargs -P2 -n1 cc -O2 -D_GNU_SOURCE -I. -c && ar rc all.a *.o",
};
const CLEAN = "rm -rf node_modules package-lock.json /tmp/cache native/*.[oa]";

/** Real packages, from those installed here, each with a manifest that names no dependency or script. */
function packAll(directory) {
  const tarballs = new Map();
  for (const name of readdirSync(join(ROOT, "node_modules"))) {
    const source = join(ROOT, "node_modules", name);
    if (tarballs.size === PACKAGES.count || !existsSync(join(source, "package.json"))) continue;
    writeFileSync(join(directory, "package.json"), JSON.stringify({ name, version: "1.0.0" }));
    const files = readdirSync(source).filter((file) => !["package.json", "node_modules"].includes(file));
    const parts = ["-C", directory, "package.json", "-C", source, "--", ...files];
    const tarball = execFileSync("tar", ["cz", "--transform=s,^,package/,", ...parts], { maxBuffer: Infinity });
    if (tarball.length <= PACKAGES.largest) tarballs.set(name, tarball);
  }
  return tarballs;
}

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
    console.log(`${name}, on ${tier}`);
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
  process.env.COFFERDAM_HOME = join(directory, "state");
  const tarballs = packAll(directory);
  const server = createServer(({ url }, response) => response.end(tarballs.get(url.slice(1, -".tgz".length))));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const address = `${HOST}:${server.address().port}`;
  const path = join(directory, "workspace");
  mkdirSync(path);
  cpSync(join(ROOT, "native"), join(path, "native"), { recursive: true });
  const dependencies = Object.fromEntries([...tarballs.keys()].map((name) => [name, `http://${address}/${name}.tgz`]));
  writeFileSync(join(path, "package.json"), JSON.stringify({ dependencies }));
  const egress = { allow: [address], pin: { [HOST]: "127.0.0.1" } };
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
