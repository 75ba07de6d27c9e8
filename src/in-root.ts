/** Paths in a tree that is somebody else's root file system, whose links must never lead into ours. */
import { lstatSync, readFileSync, readlinkSync, type Stats } from "node:fs";
import { CofferdamError, errnoOf } from "./errors.ts";
import { printable } from "./text.ts";

/** The kernel's own limit. */
const MOST_LINKS = 40;
const LARGEST_TEXT = 4 * 1024 * 1024;

/** Undefined where nothing is, or where a file stands in place of a directory above. */
export function statusOf(path: string): Stats | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false });
  } catch (error) {
    if (errnoOf(error) === "ENOTDIR") return undefined;
    throw error;
  }
}

/**
 * Where `path` leads for a process whose root is `root`: an absolute path inside with no link in it, which need not
 * exist. The root itself is the empty string. Nobody else may be writing to the tree.
 */
export function resolveInRoot(root: string, path: string): string {
  const pending = path.split("/").reverse();
  let reached = "";
  let links = 0;
  for (let name = pending.pop(); name !== undefined; name = pending.pop()) {
    if (name === "" || name === ".") continue;
    if (name === "..") {
      reached = reached.slice(0, Math.max(reached.lastIndexOf("/"), 0));
    } else if (statusOf(`${root}${reached}/${name}`)?.isSymbolicLink()) {
      if (++links > MOST_LINKS) {
        const message = `${printable(path)} leads through a loop of links in the image`;
        throw new CofferdamError("image", message, { fix: "Mend the link, and build the image again." });
      }
      const target = readlinkSync(`${root}${reached}/${name}`);
      if (target.startsWith("/")) reached = "";
      pending.push(...target.split("/").reverse());
    } else {
      reached += `/${name}`;
    }
  }
  return reached;
}

/** A settings file of the tree. Undefined if it is absent, no regular file, or too large to be one. */
export function readInRoot(root: string, path: string): Buffer | undefined {
  const file = root + resolveInRoot(root, path);
  const status = statusOf(file);
  return status?.isFile() && status.size <= LARGEST_TEXT ? readFileSync(file) : undefined;
}
