// Finds what sandboxes leave. A lane's processes and mounts are all that its namespaces show, and its cgroups go by its runs' ids.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, readlinkSync, rmSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { SandboxCgroups } from "../../src/state/limits/cgroups.ts";
import { directory, eventually, listing, mount, sandbox, state } from "./stage.mjs";

/** The kernel takes a moment to end what is killed, and a supervisor's sockets to close. */
const SETTLING_MS = 15_000;

/** What the state directory keeps by design, once all work is applied or discarded. */
const KEPT = [
  /^(live|runs|heads|keys|applying|snapshots|last)$/,
  /^runs\/\w+(\/events\.jsonl|\/killed\.json|\/leases)?$/,
  /^(heads|keys)\/\w+\.json$/,
  /^(cache|tenants)(\/|$)/,
  /^images(\/v1(\/\w+|\/(images|names|trees|blobs|holds)\/.*)?)?$/,
];

const below = (path) =>
  existsSync(path)
    ? readdirSync(path, { recursive: true, withFileTypes: true }).map(({ parentPath, name }) => join(parentPath, name))
    : [];

/** The groups below which a sandbox gets its own. The control shows that this is where to look. */
const PARENTS = new SandboxCgroups("any", { cpus: 1 }).directories.map(dirname);

/** Describes each entry of a directory in /proc, but for those that go meanwhile. */
const each = (path, describe) =>
  readdirSync(path).flatMap((name) => {
    try {
      return /^\d+$/.test(name) ? [`${name} ${describe(join(path, name))}`] : [];
    } catch {
      return [];
    }
  });

const CENSUS = {
  processes: () => each("/proc", (path) => readFileSync(`${path}/comm`, "utf8").trim()),
  mounts: () => readFileSync("/proc/self/mountinfo", "utf8").match(/.+/g),
  cgroups() {
    const ids = new Set(listing(state("runs")));
    const ours = (parent) => readdirSync(parent).filter((name) => ids.has(name.replace("cofferdam-", "")));
    return PARENTS.flatMap((parent) => ours(parent).map((name) => join(parent, name)));
  },
  descriptors: () => each("/proc/self/fd", readlinkSync),
  files: () => [
    ...below(state()).filter((path) => !KEPT.some((kept) => kept.test(relative(state(), path)))),
    ...[process.env.HOME, process.env.TMPDIR].flatMap(below),
  ],
};
const KINDS = Object.keys(CENSUS);

/** Whatever exists when this is made is no leak. */
export class Leaks {
  #known = new Set(KINDS.flatMap((kind) => CENSUS[kind]()));

  of(kind) {
    return CENSUS[kind]().filter((item) => !this.#known.has(item));
  }

  /** Each leak is reported once. */
  async requireNone(when, kinds = KINDS) {
    const left = [];
    for (const kind of kinds) {
      // Only what the kernel or a socket's peer lets go of may lag behind the command that has returned.
      const patience = ["processes", "descriptors"].includes(kind) ? SETTLING_MS : 0;
      if (await eventually(() => this.of(kind).length === 0, patience)) continue;
      const found = this.of(kind);
      for (const item of found) this.#known.add(item);
      left.push(`${found.length} ${kind}: ${found.slice(0, 5).join(", ")}`);
    }
    assert(left.length === 0, `${when}, there are ${left.join("; ")}`);
  }
}

/** The control: a sandbox that is left open and a mount show in every check. Gives the kinds that cannot exist here. */
export async function proveLeakChecks() {
  const [leaks, path] = [new Leaks(), directory()];
  const box = await sandbox("container");
  mount("-t", "tmpfs", "control", path);
  const blind = KINDS.filter((kind) => leaks.of(kind).length === 0);
  execFileSync("umount", [path]);
  rmSync(path, { recursive: true });
  const { limits } = await box.close();
  const absent = limits.memory === "cgroup" ? [] : ["cgroups"];
  assert.deepEqual(blind, absent, `the check for leaked ${blind} cannot fail`);
  return absent;
}
