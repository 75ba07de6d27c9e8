import { mkdirSync, statSync } from "node:fs";
import { join, relative } from "node:path";
import type { MountOptions, PreparedMount } from "../types.ts";
import { buildMask } from "./mask.ts";
import { admit, mountsBelow, realOf, refusal, requireListable } from "./places.ts";
import { findSecrets, maskInAdvance } from "./secrets.ts";
import { walk } from "./walk.ts";

/** Checks a read-only mount, and masks the likely secrets and the sockets below it. */
export async function prepareMount(options: MountOptions): Promise<PreparedMount> {
  const path = admit("mounted", options.path);
  const status = statSync(path);
  if (options.hide.map(realOf).includes(path)) {
    throw refusal("mounted", path, { reason: "a credential comes from it", fix: "Remove the mount." });
  }
  if (status.isFile()) return { path, lower: [path], hidden: [] };
  if (!status.isDirectory()) {
    throw refusal("mounted", path, {
      reason: `it is a ${status.isSocket() ? "socket" : "pipe or a device"}, which even a read-only mount leaves open`,
      fix: "Mount files and directories only. To reach a service, allow it with a tcp:// rule.",
    });
  }
  requireListable("mounted", path);
  const mounts = mountsBelow("mounted", [path]);
  mkdirSync(options.directory, { recursive: true, mode: 0o700 });
  const { sightings } = await walk(options.directory, [path], "0");
  const masks = await findSecrets([...sightings, ...mounts], [path], { ...options, path });
  const mask = join(options.directory, "mask");
  buildMask(mask, path, new Map([...(await maskInAdvance(sightings, masks, { ...options, path })), ...masks]));
  return { path, lower: [mask, path], hidden: [...masks.keys()].map((hidden) => relative(path, hidden)).sort() };
}
