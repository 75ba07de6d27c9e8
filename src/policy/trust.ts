/** A policy that merely lies in a workspace is used only once its user has trusted it: a clone grants itself nothing. */
import { createHash } from "node:crypto";
import {
  existsSync,
  mkdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { CofferdamError, messageOf } from "../errors.ts";
import { isWithin, stateDirectory } from "../paths.ts";
import { printable, shellWord } from "../text.ts";
import { combine } from "./combine.ts";
import { credentialFiles } from "./credentials/index.ts";
import { describeGrants } from "./grants.ts";
import { hostFilesOf } from "./host-files.ts";
import { toLayer } from "./layer.ts";
import { type PolicyFile, shownPath } from "./source.ts";

const sha256 = (data: string | Uint8Array) => createHash("sha256").update(data).digest("hex");

/** By the place of the name, not of what it links to: a link to a trusted file elsewhere inherits nothing. */
function recordPath(path: string): string {
  return join(stateDirectory(), "trust", `${sha256(join(realpathSync(dirname(path)), basename(path)))}.json`);
}

/** Where a path leads. What does not exist yet is judged by the directory that would hold it. */
function destination(path: string): string {
  return existsSync(path) ? realpathSync(path) : join(destination(dirname(path)), basename(path));
}

/**
 * Covers what the file says, where its paths lead, and what the files beside it that it names hold. Otherwise a later
 * commit could leave the policy alone, and turn a mounted directory into a link to the user's keys, swap a CA, or
 * rewrite a script that the host runs for a credential.
 */
function fingerprint({ path, text, layer: { settings } }: PolicyFile): string {
  const { workspace, mounts, credentials = {} } = settings;
  const places = [workspace?.path ?? [], mounts.map((mount) => mount.path)].flat();
  const secrets = credentialFiles(credentials);
  const files = hostFilesOf(settings);
  const rules = settings.authorization?.cedar ?? [];
  const contents = files
    .filter((file) => rules.includes(file) || (isWithin(file, dirname(path)) && !secrets.includes(file)))
    .map((file) => existsSync(file) && statSync(file).isFile() && sha256(readFileSync(file)));
  return sha256(JSON.stringify([text, [...places, ...files].map(destination), contents]));
}

/** What the file grants by itself, to a run in its own directory. */
export function grantsOf({ path, layer }: PolicyFile): string[] {
  const here = toLayer({ workspace: { path: layer.settings.workspace?.path ?? "." } }, dirname(path), layer.locate);
  return describeGrants(combine([layer, here]));
}

function recordOf(file: PolicyFile): string {
  return `${JSON.stringify({ version: 1, fingerprint: fingerprint(file) })}\n`;
}

export function recordTrust(file: PolicyFile): void {
  const path = recordPath(file.path);
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    writeFileSync(`${path}.${process.pid}`, recordOf(file), { mode: 0o600 });
    renameSync(`${path}.${process.pid}`, path);
  } catch (cause) {
    const fix = "Set COFFERDAM_HOME to a directory that you can write.";
    throw new CofferdamError("policy", `cannot record the trust: ${messageOf(cause)}`, { fix, cause });
  }
}

/** Gives whether there was any trust to withdraw. */
export function distrust(path: string): boolean {
  const recorded = existsSync(dirname(path)) && existsSync(recordPath(path));
  if (recorded) rmSync(recordPath(path));
  return recorded;
}

export function requireTrust(file: PolicyFile): void {
  const path = recordPath(file.path);
  const known = existsSync(path);
  if (known && readFileSync(path, "utf8") === recordOf(file)) return;
  const name = shownPath(file.path);
  const state = known ? "or something that it names has changed since you trusted it" : "is not trusted yet";
  throw new CofferdamError("policy", `${printable(name)} ${state}. It would grant:`, {
    fix: [
      ...grantsOf(file).map((line) => `  ${line}`),
      "To run without it, name another with --policy FILE.",
      `If this is what you want: cofferdam trust${dirname(file.path) === process.cwd() ? "" : ` ${shellWord(name)}`}`,
    ],
  });
}
