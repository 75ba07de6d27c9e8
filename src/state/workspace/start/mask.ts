/** The mask: an overlay layer above the host's directory, so that hiding a file never touches it. */
import { chmodSync, chownSync, linkSync, lstatSync, mkdirSync, type Stats, utimesSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { encode } from "../../../bytes.ts";
import { isWithin } from "../../../paths.ts";
import { isRoot } from "../files.ts";
import { lineage } from "../lineage.ts";
import type { Masks } from "./secrets.ts";

function imitate(path: Buffer, original: Stats): void {
  if (isRoot()) chownSync(path, original.uid, original.gid);
  chmodSync(path, original.mode & 0o7777);
  utimesSync(path, original.atimeMs / 1000, original.mtimeMs / 1000);
}

/** `layer` lies in the directory in which the walk left a whiteout. */
export function buildMask(layer: string, root: string, masks: Masks): void {
  const inLayer = (path: string) => encode(layer + path.slice(root.length));
  const imitations = new Set([root]);
  mkdirSync(layer);
  for (const [path, content] of masks) {
    if (!isWithin(path, root)) continue;
    mkdirSync(inLayer(dirname(path)), { recursive: true });
    if (content) writeFileSync(inLayer(path), content);
    else linkSync(join(dirname(layer), "whiteout"), inLayer(path));
    for (const shown of lineage(content ? path : dirname(path), root)) imitations.add(shown);
  }
  // The topmost layer decides what owner, mode and time a directory shows.
  for (const path of [...imitations].sort().reverse()) imitate(inLayer(path), lstatSync(encode(path)));
}
