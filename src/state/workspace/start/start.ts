/** Lays out a new run's workspace. This is on the path of every start, so it loads little. */
import { chmodSync, mkdirSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isWithin } from "../../../paths.ts";
import type { GuestSetup } from "../../../policy/ports.ts";
import { isRoot, statOf } from "../files.ts";
import { findLayout, ownLayout } from "../git/layout.ts";
import { prepareOwner } from "../git/owners.ts";
import { listGitSettings, readGitSettings } from "../git/settings.ts";
import { ABSENT, type State, upperOf, writeState } from "../state.ts";
import type { Root, WorkspaceOptions } from "../types.ts";
import { buildMask } from "./mask.ts";
import { mountsBelow, realOf } from "./places.ts";
import { findSecrets, type Masks, maskInAdvance } from "./secrets.ts";
import { type Walk, walk } from "./walk.ts";

export interface Start {
  state: State;
  roots: Root[];
  setup: GuestSetup;
  notes: string[];
  walk: Walk;
}

function buildRoot(directory: string, path: string, n: number, masks: Masks): Root {
  const [mask, upper, work] = [join(directory, `mask-${n}`), upperOf(directory, n), join(directory, `work-${n}`)];
  buildMask(mask, path, masks);
  mkdirSync(work);
  mkdirSync(upper);
  chmodSync(upper, (statSync(path).mode & 0o7777) | 0o700);
  return { path, lower: [mask, path], upper, work };
}

/** What the sandbox is shown is its baseline, so that a mask is never a change. */
function maskedBases(directory: string, masks: Masks): State["bases"] {
  const bases: State["bases"] = {};
  for (const [n, [path, content]] of [...masks].entries()) {
    const source = join(directory, "kept", `blanked-${n}`);
    if (content) writeFileSync(source, content);
    bases[path] = content
      ? { type: "file", mode: Number(statOf(path)?.mode) & 0o777, size: content.length, source }
      : ABSENT;
  }
  return bases;
}

/** `options.path` has been admitted, and `options.directory` is real and empty. */
export async function start(options: WorkspaceOptions): Promise<Start> {
  const { path, directory, inside } = options;
  const layout = inside ? ownLayout(path) : findLayout(path, options.outsideHistory);
  if (layout.withheld && !options.unmounted) layout.notes.push("To let it read all that history: --outside-history");
  const roots = [{ path }, ...layout.roots];
  const paths = roots.map((root) => root.path);
  const isShown = (file: string) => paths.some((root) => isWithin(file, root));
  const mounts = mountsBelow("the workspace", paths);
  const stamp = String(BigInt(Date.now() + 1) * 1_000_000n);
  if (options.unmounted) symlinkSync("hidden", join(directory, "whiteout"));
  const hosted = inside !== undefined;
  const shown = layout.repository && isShown(layout.repository.git) ? layout.repository : undefined;
  const { owner } = options;
  const walking = walk(directory, paths, stamp, hosted ? undefined : listGitSettings(path));
  const preparing = (async () => (shown && owner !== undefined ? prepareOwner(owner, path, shown.git) : undefined))();
  // The walk must be stopped if this fails.
  preparing.catch(() => {});
  const walked = await walking;
  try {
    const withOwner = await preparing;
    const secrets = await findSecrets([...walked.sightings, ...mounts], paths, options);
    // Only a copy goes elsewhere, and nobody works in a server's directory.
    const later = options.unmounted || inside ? [] : await maskInAdvance(walked.sightings, secrets, options);
    const masks = new Map([...later, ...secrets]);
    if (secrets.size > 0 || (shown && shown.top !== path)) {
      const { maskIndexes } = await import("../git/unseen.ts");
      for (const [index, content] of maskIndexes(path, secrets, shown)) masks.set(index, content);
    }
    if (shown && withOwner) {
      const index = join(shown.git, "index");
      const standIn = masks.get(index);
      const owned = standIn === null ? undefined : withOwner(standIn);
      if (owned) masks.set(index, owned);
    }
    mkdirSync(join(directory, "kept"));
    const overlays = paths.map((root, n) => buildRoot(directory, root, n, masks));
    if (inside && overlays[0]) overlays[0].path = inside;
    const { setup, excludes, sources } = readGitSettings(await walked.printed, layout.repository?.top ?? path, hosted);
    if (shown && shown.top !== path) {
      // Git has to look above the workspace's own mount, and a `.git` file there is out of the sandbox's sight.
      setup.env.GIT_DISCOVERY_ACROSS_FILESYSTEM = "1";
      if (shown.git !== join(shown.top, ".git")) setup.files[join(shown.top, ".git")] = `gitdir: ${shown.git}\n`;
    }
    const state: State = {
      version: 1,
      path,
      stamp,
      namespace: isRoot() ? "trusted" : "user",
      roots,
      repository: layout.repository && { ...layout.repository, excludes },
      hidden: [...secrets.keys()].sort(),
      protect: [...options.protect, ...options.protect.map(realOf), ...sources].filter(isShown),
      bases: maskedBases(directory, secrets),
      applied: [],
      replaced: [],
    };
    if (options.from)
      await (await import("./inherit.ts")).inherit(directory, state, realOf(options.from), options.exactly);
    writeState(directory, state);
    return { state, roots: overlays, setup, notes: layout.notes, walk: walked };
  } catch (error) {
    await walked.stop();
    throw error;
  }
}
