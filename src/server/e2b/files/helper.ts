/** Runs native/inside in a sandbox. What it prints is the workload's word, and is bounded like any other. */

import { constants } from "node:fs";
import { posix } from "node:path";
import { getSystemErrorMap } from "node:util";
import * as z from "zod/mini";
import type { SandboxProcess } from "../../../isolation/index.ts";
import { GATE } from "../../../sandbox/sandbox.ts";
import { holdReply } from "../../allowance.ts";
import { ServerError } from "../../errors.ts";
import { AlreadyExists, type Call } from "../rpc.ts";
import { gone } from "../target.ts";

const FIELDS = 7;
const LARGEST_RECORD = 128 * 1024;
const LARGEST_ANSWER = 16 * 1024 ** 2;
const CHANGES = ["write", "mkdir", "remove", "rename"];

const STATUS: Record<string, number> = { ENOENT: 404, EACCES: 403, EPERM: 403, EROFS: 403, ENOTSUP: 501 };
const NO_SPACE = ["ENOSPC", "EDQUOT", "EFBIG"];
const WORDS: Record<string, string> = {
  ENXIO: "it is not a regular file",
  ENOBUFS: "changes came faster than they were read, and some were lost",
  ENOTSUP: "this sandbox's file system keeps no metadata",
  EXDEV: "they are on different file systems; run mv instead",
};

export const pathSchema = z.string().check(z.maxLength(4095), z.regex(/^[^\0]*$/, "holds a NUL"));

export function resolvePath({ hosted }: Call, path: string): string {
  return posix.resolve(hosted.inside, path.replace(/^~(?=\/|$)/, "."));
}

/** As E2B's protocol has it. */
export interface Entry {
  name: string;
  type: string;
  path: string;
  size: number;
  mode: number;
  permissions: string;
  owner: string;
  group: string;
  modifiedTime: string;
  symlinkTarget?: string;
  metadata: Record<string, string>;
}

export interface Finding {
  tag: string;
  path: string;
  entry?: Entry;
}

const KINDS: Record<number, [type: string, letter: string]> = {
  [constants.S_IFREG]: ["FILE", "-"],
  [constants.S_IFDIR]: ["DIRECTORY", "d"],
  [constants.S_IFLNK]: ["SYMLINK", "L"],
};
/** The years 1 and 9999, between which Protobuf's times lie. */
const TIMES = [-62_135_596_800_000, 253_402_300_799_000] as const;

function toFinding(fields: string[]): Finding {
  const [tag = "", numbers = "", path = "", owner = "", group = "", target, lines = ""] = fields;
  const [, bits, size = 0, time = 0] = /^(\d{1,10}) (\d{1,19}) (-?\d{1,19})$/.exec(numbers)?.map(Number) ?? [];
  if (bits === undefined) return { tag, path };
  const [type, letter] = KINDS[bits & constants.S_IFMT] ?? ["UNSPECIFIED", "?"];
  const entry = {
    ...{ name: posix.basename(path) || "/", type: `FILE_TYPE_${type}`, path, size, mode: bits & 0o777, owner, group },
    permissions: letter + [..."rwxrwxrwx"].map((right, n) => (bits & (0o400 >> n) ? right : "-")).join(""),
    modifiedTime: new Date(Math.min(Math.max(time, TIMES[0]), TIMES[1])).toISOString(),
    symlinkTarget: target || undefined,
    metadata: Object.fromEntries([...lines.matchAll(/^([^=\n]+)=(.*)$/gm)].map(([, name, value]) => [name, value])),
  };
  return { tag, path, entry };
}

export async function* readFindings(output: AsyncIterable<Buffer>, most = Infinity): AsyncGenerator<Finding> {
  let rest: Buffer = Buffer.alloc(0);
  let total = 0;
  for await (const chunk of output) {
    total += chunk.length;
    if (total > most) throw new ServerError(400, "the listing is larger than 16MiB\n  Ask for less depth.");
    rest = Buffer.concat([rest, chunk]);
    let fields: string[] = [];
    for (let at = 0, end = rest.indexOf(0); end >= 0; end = rest.indexOf(0, at)) {
      fields.push(rest.toString("utf8", at, end));
      at = end + 1;
      if (fields.length < FIELDS) continue;
      yield toFinding(fields);
      [rest, fields, at] = [rest.subarray(at), [], 0];
    }
    if (rest.length > LARGEST_RECORD) throw new ServerError(409, "the sandbox's answer is malformed");
  }
}

async function failure({ box }: Call, [action, path]: string[], exitCode: number): Promise<ServerError> {
  if (box[GATE].isOver()) return gone(box);
  const [code, text] = (exitCode < 124 && getSystemErrorMap().get(-exitCode)) || ["", `it was stopped (${exitCode})`];
  const isOutOfWatches = action === "watch" && code === "ENOSPC";
  const reason = isOutOfWatches ? "the system allows no more watches" : (WORDS[code] ?? text);
  const message = `cannot ${action} ${JSON.stringify(path)}: ${reason}`;
  if (code === "EEXIST" && action === "mkdir") return new AlreadyExists(message);
  // Nothing is below a file, and `exists` must say so.
  if (code === "ENOTDIR" && (action === "stat" || action === "read")) return new ServerError(404, message);
  return new ServerError(STATUS[code] ?? (NO_SPACE.includes(code) ? 507 : code ? 400 : 409), message);
}

export interface Operation extends SandboxProcess {
  /** Rejects with the cause unless it succeeds. */
  finish(): Promise<void>;
  stop(): void;
}

/** It is stopped when the request ends. */
export function begin(call: Call, words: string[]): Operation {
  const { box, signal } = call;
  const [action = "", target, to] = words;
  signal.throwIfAborted();
  if (CHANGES.includes(action)) box.direct.record({ type: "file", action, target, ...(action === "rename" && { to }) });
  const child = box.direct.helper(["inside", ...words]);
  const stop = () => {
    child.kill("SIGKILL");
    // Its exit is reported only once its output has been taken.
    child.stdout.destroy(new ServerError(499, "the request has ended"));
  };
  child.stdout.on("error", () => {});
  child.stderr.resume();
  signal.addEventListener("abort", stop);
  void child.exited.then(() => signal.removeEventListener("abort", stop));
  const finish = async () => {
    const exitCode = await child.exited;
    if (exitCode !== 0) throw await failure(call, words, exitCode);
  };
  return { ...child, finish, stop };
}

export async function entriesOf({ memory }: Call, operation: Operation): Promise<Entry[]> {
  const entries: Entry[] = [];
  try {
    for await (const { entry } of readFindings(operation.stdout, LARGEST_ANSWER)) {
      if (!entry) continue;
      holdReply(memory, 2 * JSON.stringify(entry).length);
      entries.push(entry);
    }
  } catch (error) {
    operation.stop();
    throw error;
  }
  await operation.finish();
  return entries;
}

export const operate = (call: Call, words: string[]) => entriesOf(call, begin(call, words));
