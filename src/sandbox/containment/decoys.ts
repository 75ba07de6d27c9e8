/** Puts a run's decoys into its view, where they cover nothing real and outlast the run nowhere. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { AWS_PATH, type Decoy, type DecoyFile, makeDecoys } from "../../evidence/tripwires/decoys.ts";
import { readInRoot, statusOf } from "../../in-root.ts";
import type { View } from "../../isolation/index.ts";
import { isWithin } from "../../paths.ts";

/** Whether an earlier workload left nothing at `path` but directories, and the empty file that a decoy was laid over. */
function isVacant(root: string, path: string): boolean {
  const names = path.split("/").filter(Boolean);
  for (let depth = 1; ; depth++) {
    const status = statusOf(join(root, ...names.slice(0, depth)));
    if (!status) return true;
    if (depth === names.length) return status.isFile() && status.size === 0;
    if (!status.isDirectory()) return false;
  }
}

/** A restored file keeps what the workload added to it, and gets this run's secrets for the earlier run's. */
function renew(text: string | undefined, { path, secrets }: DecoyFile, earlier: readonly Decoy[]): string | undefined {
  let renewed = text;
  for (const decoy of earlier.filter((other) => other.path === path)) {
    for (const [index, secret] of decoy.secrets.entries()) renewed = renewed?.replaceAll(secret, secrets[index] ?? "");
  }
  return renewed === text ? undefined : renewed;
}

export interface Site {
  view: View;
  env: Record<string, string>;
  scratch: string;
  /** Those of the runs that this one was restored from. */
  earlier: readonly Decoy[];
}

/** Changes the view. Gives whether there was room. */
function lay(decoy: DecoyFile, index: number, { view, scratch, earlier }: Site): boolean {
  const { home, image, overlays, mounts, toolchains, files, seeds } = view;
  const inHome = decoy.path.startsWith("~/") ? decoy.path.slice(1) : undefined;
  const target = inHome ? home.path + inHome : decoy.path;
  const taken = [...overlays.map(({ path }) => path), ...mounts.map((mount) => mount.target), ...toolchains];
  if (taken.some((path) => isWithin(target, path) || isWithin(path, target))) return false;
  if (decoy.path in files || decoy.path in seeds) return false;

  if (inHome && home.source) {
    if (!isVacant(home.source, inHome)) return false;
    const source = join(scratch, `decoy-${index}`);
    writeFileSync(source, decoy.content, { mode: 0o600 });
    mounts.push({ target, lower: [source] });
    return true;
  }
  if (image) {
    // It goes into the run's own layer, which neither a snapshot nor an image takes.
    if (![join(scratch, "root"), ...image.layers].every((layer) => isVacant(layer, target))) return false;
  } else if (inHome && !isVacant(join(scratch, "home"), inHome)) {
    const content = renew(readInRoot(join(scratch, "home"), inHome)?.toString("latin1"), decoy, earlier);
    if (content === undefined || !statusOf(join(scratch, "home", inHome))?.isFile()) return false;
    files[decoy.path] = Buffer.from(content, "latin1");
    return true;
  }
  files[decoy.path] = decoy.content;
  return true;
}

export function layDecoys(site: Site): Decoy[] {
  // AWS's tools open that file whatever profile they use, which in a run that is set up for them is no alarm.
  const usesAws = Object.keys(site.env).some((name) => name.startsWith("AWS_") && name !== "AWS_CA_BUNDLE");
  const laid = makeDecoys()
    .map((decoy) => (usesAws && decoy.path === AWS_PATH ? { ...decoy, path: `${AWS_PATH}.bak` } : decoy))
    .filter((decoy, index) => lay(decoy, index, site));
  site.view.watched = [...(site.view.watched ?? []), ...laid.map(({ path }) => path)];
  return laid.map(({ path, secrets }) => ({ path, secrets }));
}
