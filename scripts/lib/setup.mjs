// Takes a fresh clone to a built one.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, run, SetupError } from "./process.mjs";
import { prepareSystem } from "./system.mjs";

const readJson = (path) => JSON.parse(readFileSync(join(ROOT, path), "utf8"));

/** Compares versions, since a file's time says nothing after a checkout. */
function dependenciesAreCurrent() {
  return Object.entries(readJson("package-lock.json").packages).every(
    ([path, { version, optional }]) =>
      optional ||
      (existsSync(join(ROOT, path, "package.json")) && readJson(`${path || "."}/package.json`).version === version),
  );
}

export function build() {
  // Standard output is left to `npm pack --json` and the like.
  run([process.execPath, "scripts/build.mjs"], { stdio: ["ignore", 2, 2] });
}

/** Installs the system packages in `needs` and the npm dependencies. */
export async function install(needs) {
  const [major, minor] = process.versions.node.split(".").map(Number);
  if (process.platform !== "linux") throw new SetupError("Cofferdam needs Linux\n  Run it in a Linux virtual machine.");
  if (major < 20 || (major === 20 && minor < 19)) {
    throw new SetupError(`this is Node ${process.versions.node}\n  Install Node 20.19 or newer.`);
  }
  await prepareSystem(needs);
  if (!dependenciesAreCurrent())
    run(["npm", "ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]);
}
