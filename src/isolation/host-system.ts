/** Shows the host's system directories and toolchains, read-only and without what may hold a secret. */
import {
  chmodSync,
  existsSync,
  lstatSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { mountTable } from "../mount-table.ts";
import { isWithin } from "../paths.ts";
import type { MachineSpec } from "./backend.ts";
import { hostEntries } from "./etc.ts";
import type { Placements } from "./placements.ts";

export const SYSTEM_DIRECTORIES = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/** Parts of /usr that hold a site's settings, data and source code rather than programs. */
const SITE_DIRECTORIES = ["etc", "var", "src", "home"].flatMap((name) => [`/usr/${name}`, `/usr/local/${name}`]);

/** An overlay cannot span mounts, so a directory with one below is shown in parts. */
function show(tree: Placements, path: string, mountPoints: string[]): void {
  const status = lstatSync(path, { throwIfNoEntry: false });
  if (status?.isSymbolicLink()) {
    tree.place(path, "link", readlinkSync(path));
  } else if (status?.isDirectory() && mountPoints.some((point) => point !== path && isWithin(point, path))) {
    tree.place(path, "directory");
    for (const name of readdirSync(path)) show(tree, join(path, name), mountPoints);
  } else if (status?.isDirectory() || status?.isFile()) {
    tree.readOnly(path, [path], !(status.mode & 0o004));
  }
}

function mask(tree: Placements, path: string, scratch: string): void {
  if (statSync(path).isDirectory()) {
    tree.place(path, "mount", "tmpfs", "mode=755");
    tree.seal(path);
  } else {
    const blank = join(scratch, "blank");
    writeFileSync(blank, "");
    chmodSync(blank, 0o644);
    tree.place(path, "bind", blank, "ro");
  }
}

/** `covered` are the directories that something else is mounted on. */
export function placeHostSystem(
  tree: Placements,
  { toolchains, hidden, scratch }: MachineSpec,
  covered: string[],
): void {
  const shown = [...SYSTEM_DIRECTORIES, ...toolchains];
  const mountPoints = mountTable().map(({ path }) => path);
  for (const path of shown) show(tree, path, mountPoints);
  const etc = hostEntries();
  for (const path of etc) {
    if (lstatSync(path).isSymbolicLink()) tree.place(path, "link", readlinkSync(path));
    else tree.place(path, "bind", path, "ro");
  }
  const secret = [...SITE_DIRECTORIES, ...hidden]
    .filter((path) => existsSync(path))
    .map((path) => realpathSync.native(path));
  const masked: string[] = [];
  for (const path of new Set(secret.sort())) {
    const holder = [...shown, ...etc].findLast((directory) => isWithin(path, directory));
    // What lies in the workspace or a mount is hidden by that one's own mask.
    const isCovered = (directory: string) => isWithin(path, directory) && isWithin(directory, holder ?? "/");
    if (!holder || [...covered, ...masked].some(isCovered)) continue;
    masked.push(path);
    mask(tree, path, scratch);
  }
}
