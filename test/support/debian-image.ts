/** A Debian root made by mmdebstrap from this machine's own apt sources, once for all tests and both passes. */

import { existsSync, mkdirSync, readFileSync, renameSync } from "node:fs";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { UNLESS_LONG } from "./long.ts";
import { run } from "./servers/program.ts";

const ARCHIVE = fileURLToPath(new URL("../../node_modules/.cache/cofferdam/debian-1.tar", import.meta.url));
const UNNEEDED = ["doc", "man", "info", "locale", "zoneinfo"].map(
  (name) => `--dpkgopt=path-exclude=/usr/share/${name}/*`,
);

/** Why there is none, or undefined. */
export function withoutDebian() {
  if (existsSync(ARCHIVE) || process.getuid?.() === 0) return UNLESS_LONG;
  return "mmdebstrap needs root to make the Debian image: run the tests as root once";
}

async function make() {
  const suite = /^VERSION_CODENAME=(.*)$/m.exec(readFileSync("/etc/os-release", "utf8"))[1];
  const targets = await run("apt-get", ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]);
  const source = targets.stdout.split("\n").find((line) => line.endsWith(` ${suite}`));
  const settings = (await run("apt-config", ["dump"])).stdout.match(/^Acquire::(Check-|https?::).*/gm) ?? [];
  const options = [
    "--variant=apt",
    "--include=ca-certificates",
    "--format=tar",
    "--dpkgopt=force-unsafe-io",
    ...UNNEEDED,
  ];
  const partial = `${ARCHIVE}.${process.pid}`;
  mkdirSync(dirname(ARCHIVE), { recursive: true });
  const apt = settings.map((line) => `--aptopt=${line}`);
  await run("mmdebstrap", [...options, ...apt, suite, partial, `deb ${source} main`]);
  renameSync(partial, ARCHIVE);
}

export async function debianLayer() {
  if (!existsSync(ARCHIVE)) await make();
  return readFileSync(ARCHIVE);
}
