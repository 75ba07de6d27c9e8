/** The helper's steps for a VM. native/vm/host.c carries out those whose verb starts with "vm". */
import { execFileSync } from "node:child_process";
import { existsSync, lstatSync, readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { isWithin } from "../../paths.ts";
import { findProgram } from "../../programs.ts";
import type { MachineSpec } from "../backend.ts";
import { isPrivileged } from "../ids.ts";
import type { Step } from "../launch.ts";
import { pathPairs } from "../records.ts";
import { deviceSteps, planTree, ROOTFS } from "../tree.ts";
import { encodeWords } from "../words.ts";
import type { Vmm } from "./vmm.ts";

/** A VMM's libraries and firmware, below the prefix that it is installed in. */
const RUNTIME = ["lib", "lib64", "share/qemu", "share/seabios"];

/** Root's sandboxes run under a uid that may not open the host's node, so they get one of their own. */
function kvmNode(scratch: string): string {
  if (!isPrivileged()) return "/dev/kvm";
  const node = join(scratch, "kvm");
  execFileSync(findProgram("mknod") ?? "/bin/mknod", ["-m", "666", node, "c", "10", "232"]);
  return node;
}

function runtimeOf({ driver, program }: Vmm): string[] {
  // Firecracker is one static file, wherever it lies.
  const own = driver.name === "qemu" && basename(dirname(program)) === "bin" ? [dirname(dirname(program))] : [];
  const directories = ["/", "/usr", ...own].flatMap((prefix) => RUNTIME.map((path) => join(prefix, path)));
  return [...new Set([...directories, "/etc/ld.so.cache", program])].filter((path) => existsSync(path));
}

const show = (path: string): Step =>
  lstatSync(path).isSymbolicLink() ? ["link", path, readlinkSync(path)] : ["bind", path, path, "ro"];
const mask = (path: string): Step =>
  lstatSync(path).isDirectory() ? ["mount", path, "tmpfs", "size=4k"] : ["bind", path, "/dev/null", "ro"];

/** What the VMM needs of the host, which is all that it sees. */
export function vmmSteps(vmm: Vmm, { scratch, hidden }: MachineSpec): Step[] {
  const shown = runtimeOf(vmm);
  const secret = hidden
    .filter((path) => existsSync(path))
    .map((path) => realpathSync(path))
    .filter((path) => shown.some((directory) => isWithin(path, directory)));
  return [
    ...shown.map(show),
    ...secret.map(mask),
    ...deviceSteps("/dev"),
    ...(vmm.kvm ? [["bind", "/dev/kvm", kvmNode(scratch), "device"]] : []),
    ...[ROOTFS, "/written"].map((path) => ["vm-cover", path]),
  ];
}

/** Enough of a tree for a guest to prepare its container in. It holds nothing of any run. */
export function emptyTree(): Step[] {
  const directories = ["/proc", "/written/0", ...["proc", "sys", "dev"].map((name) => `${ROOTFS}/${name}`)];
  return directories.map((path) => ["directory", path]);
}

/** The places where the tree changes between read-only and writable, outer ones first. The root starts read-only. */
function accessChanges(tree: Step[]): [string, "ro" | "rw"][] {
  const changes: [string, "ro" | "rw"][] = [];
  for (const [verb, target, ...rest] of tree) {
    if ((verb !== "bind" && verb !== "overlay") || !isWithin(`${target}`, ROOTFS)) continue;
    const path = `${target}`.slice(ROOTFS.length) || "/";
    const writable = verb === "bind" ? rest[1] === "rw" : Boolean(rest[2]);
    const around = changes.findLast(([outer]) => isWithin(path, outer));
    if (writable || around?.[1] === "rw") changes.push([path, writable ? "rw" : "ro"]);
  }
  return changes;
}

export function workloadTree(spec: MachineSpec, extra: Step[], checks: boolean): Step[] {
  const { limits, overlays, mounts, home } = spec;
  const tree = planTree(spec, extra);
  const shared = [...overlays.map(({ path }) => path), ...mounts.map(({ target }) => target), home.source && home.path];
  // In the order of `enum setting` in native/vm/vm.h. The guest is one of the tasks.
  const settings = [limits.pids + 1, limits.memory, limits.disk, checks ? "1" : ""];
  return [
    ...tree,
    ...shared.flatMap((path) => (path ? [["vm-shared", path]] : [])),
    ...(isPrivileged() ? [] : [["serve-renames"]]),
    ...(checks ? [["vm-check"]] : []),
    ["vm-setup", encodeWords([...settings, ...accessChanges(tree).flat(), ...pathPairs(spec.recording)])],
  ];
}
