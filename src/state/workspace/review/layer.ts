/** Turns an overlay's upper layer into what the sandbox sees at each path that it may have changed. */
import { join } from "node:path";
import type { Baseline } from "../baseline.ts";
import { hostVersion } from "../contents.ts";
import { breathe, namesIn, statOf } from "../files.ts";
import { scanLayer } from "../helper.ts";
import { lineage } from "../lineage.ts";
import { isLikelyLater } from "../start/secrets.ts";
import { ABSENT, type State, upperOf, type Version } from "../state.ts";

export interface View {
  /** A path that is not here shows the host's. */
  versions: Map<string, Version>;
  /** Host paths that the sandbox reads under another name. */
  inUse: Set<string>;
}

interface Directory {
  path: string;
  /** The host directory whose entries show through. */
  lower: string | undefined;
  /** The host's directory at `path` no longer shows here by itself. */
  detached: boolean;
}

/** A redirect names a renamed directory's origin, from the layer's root or else from its parent. */
function lowerOf(root: string, parent: Directory, name: string, redirect: string): string | undefined {
  if (redirect.split("/").includes("..")) return undefined;
  if (redirect.startsWith("/")) return join(root, redirect);
  return parent.lower && join(parent.lower, redirect || name);
}

async function scan(view: View, upper: string, root: string, state: State): Promise<Directory[]> {
  const detached: Directory[] = [];
  const stack: Directory[] = [{ path: root, lower: root, detached: false }];
  for (const { kind, depth, mode, size, name, text } of await scanLayer(upper, state.namespace)) {
    const parent = stack[depth] as Directory;
    const path = `${parent.path}/${name}`;
    let version: Version = kind === "w" ? ABSENT : { type: "special" };
    if (kind === "f") version = { type: "file", mode, size, source: upper + path.slice(root.length) };
    if (kind === "l") version = { type: "symlink", target: text };
    if (kind === "d" || kind === "o") {
      version = { type: "directory", mode };
      // Without root the kernel writes no redirects, so one in the layer would be the workload's forgery.
      const lower = kind === "o" ? undefined : lowerOf(root, parent, name, state.namespace === "trusted" ? text : "");
      const directory = { path, lower, detached: parent.detached || lower !== path };
      stack[depth + 1] = directory;
      if (directory.detached) detached.push(directory);
    }
    view.versions.set(path, version);
  }
  return detached;
}

async function showThrough(view: View, baseline: Baseline, path: string, lower: string): Promise<void> {
  await breathe();
  for (const above of lineage(lower)) view.inUse.add(above);
  for (const name of namesIn(lower)) {
    const [shown, origin] = [`${path}/${name}`, `${lower}/${name}`];
    if (view.versions.has(shown) || baseline.isHidden(origin)) continue;
    if (isLikelyLater(name) && (await baseline.of(origin)).type === "absent") continue;
    const version = hostVersion(origin, statOf(origin));
    view.versions.set(shown, version);
    view.inUse.add(origin);
    if (version.type === "directory") await showThrough(view, baseline, shown, origin);
  }
}

/** Marks as deleted what the baseline has below `path` and the sandbox does not. */
async function clear(view: View, baseline: Baseline, path: string, done: Set<string>): Promise<void> {
  await breathe();
  if (done.has(path) || (await baseline.of(path)).type !== "directory") return;
  done.add(path);
  for (const child of baseline.childrenOf(path)) {
    if (!view.versions.has(child)) view.versions.set(child, ABSENT);
    await clear(view, baseline, child, done);
  }
}

export async function readView(directory: string, state: State, baseline: Baseline): Promise<View> {
  const view: View = { versions: new Map(), inUse: new Set() };
  const detached: Directory[] = [];
  for (const [n, root] of state.roots.entries()) {
    if (root.borrowed) continue;
    for (const found of await scan(view, upperOf(directory, n), root.path, state)) detached.push(found);
  }
  for (const path of state.deleted ?? []) view.versions.set(path, ABSENT);
  const covered = [...view.versions].filter(([, { type }]) => type !== "directory" && type !== "special");
  for (const { path, lower } of detached) if (lower) await showThrough(view, baseline, path, lower);
  const done = new Set<string>();
  for (const { path } of detached) {
    await clear(view, baseline, path, done);
    if (path.endsWith("/.git") && done.has(path) && !state.replaced.includes(path)) state.replaced.push(path);
  }
  for (const [path] of covered) await clear(view, baseline, path, done);
  // The overlay does not know that `apply` put a file below it, and may delete its own without leaving a whiteout.
  for (const path of state.applied) if (!view.versions.has(path)) view.versions.set(path, ABSENT);
  return view;
}
