/** Finds and reads policy files. */
import { closeSync, constants, fstatSync, lstatSync, openSync, readdirSync, readSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { CofferdamError, errnoOf, messageOf } from "../errors.ts";
import { isWithin } from "../paths.ts";
import { printable, shellWord } from "../text.ts";
import { type Layer, toLayer } from "./layer.ts";
import { nearest } from "./problems.ts";
import { formatSize } from "./units.ts";

export const POLICY_FILE = "cofferdam.yaml";
export const DISCOVERED = [POLICY_FILE, "cofferdam.yml", "cofferdam.json"];
const MOST_BYTES = 256 * 1024;

/** A policy file, read once: what is trusted is what is parsed. */
export interface PolicyFile {
  path: string;
  text: string;
  layer: Layer;
}

/** A path as short as it can be shown. */
export function shownPath(path: string): string {
  return isWithin(path, process.cwd()) ? relative(process.cwd(), path) || "." : path;
}

/** The policy file that lies in a directory, if any. A dangling link counts, so that it is reported. */
export function discover(directory: string): string | undefined {
  const found = DISCOVERED.map((name) => join(directory, name)).filter((path) => {
    try {
      return lstatSync(path, { throwIfNoEntry: false });
    } catch {
      // What is wrong with the directory is the workspace's to say.
      return false;
    }
  });
  if (found.length < 2) return found[0];
  throw new CofferdamError("policy", `found more than one policy: ${printable(found.map(shownPath).join(", "))}`, {
    fix: "Keep one, or choose with --policy FILE.",
  });
}

function readBounded(path: string, found: boolean): { bytes: Buffer; isFile: boolean } {
  // A repository can plant a link to a pipe or a terminal, which would be waited on for ever.
  const descriptor = openSync(path, constants.O_RDONLY | constants.O_NOCTTY | (found ? constants.O_NONBLOCK : 0));
  try {
    const status = fstatSync(descriptor);
    if (status.isDirectory() || (found && !status.isFile())) throw new Error("it is not a file");
    const bytes = Buffer.allocUnsafe(MOST_BYTES + 1);
    let length = 0;
    for (let count = 1; count > 0; length += count)
      count = readSync(descriptor, bytes, length, bytes.length - length, null);
    if (length > MOST_BYTES) throw new Error(`it is larger than ${formatSize(MOST_BYTES)}`);
    return { bytes: bytes.subarray(0, length), isFile: status.isFile() };
  } finally {
    closeSync(descriptor);
  }
}

function unreadable(path: string, cause: unknown): CofferdamError {
  const name = printable(shownPath(path));
  if (errnoOf(cause) === "ERR_ENCODING_INVALID_ENCODED_DATA") {
    return new CofferdamError("policy", `${name} is not UTF-8 text`, { fix: "Save it as UTF-8.", cause });
  }
  if (errnoOf(cause) !== "ENOENT") {
    const fix = "Name a YAML or JSON file that you can read, with --policy FILE.";
    return new CofferdamError("policy", `cannot read the policy ${name}: ${printable(messageOf(cause))}`, {
      fix,
      cause,
    });
  }
  const neighbours = lstatSync(dirname(path), { throwIfNoEntry: false })
    ? readdirSync(dirname(path)).filter((entry) => /\.(ya?ml|json)$/.test(entry) && entry !== basename(path))
    : [];
  const near = nearest(basename(path), neighbours);
  const fix = near
    ? `Did you mean ${shellWord(shownPath(join(dirname(path), near)))}?`
    : 'Check the path, or write a policy with "cofferdam init".';
  return new CofferdamError("policy", `the policy ${name} does not exist`, { fix, cause });
}

/** Checks the text of the policy file at `path`. Paths in it are relative to `base`. */
export async function parsePolicyFile(path: string, text: string, base = dirname(path)): Promise<PolicyFile> {
  const { parsePolicyText } = await import("./yaml.ts");
  const { input, locate } = parsePolicyText(text, shownPath(path));
  return { path, text, layer: toLayer(input, base, locate) };
}

/** For a file that is parsed elsewhere, such as the server's configuration. */
export function readPolicyText(path: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(readBounded(path, false).bytes);
  } catch (cause) {
    throw unreadable(path, cause);
  }
}

/** One that the user named may be a pipe, as in `--policy <(...)`. One that was merely `found` may not. */
export function readPolicyFile(path: string, { found }: { found: boolean }): Promise<PolicyFile> {
  try {
    const { bytes, isFile } = readBounded(path, found);
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return parsePolicyFile(path, text, isFile && path !== "/dev/stdin" ? dirname(path) : process.cwd());
  } catch (cause) {
    throw unreadable(path, cause);
  }
}
