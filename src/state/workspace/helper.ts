/** Calls to the C helper's `workspace` role. */
import { spawn } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { fields } from "../../bytes.ts";
import { CofferdamError, errnoOf } from "../../errors.ts";
import { HELPER_PATH } from "../../paths.ts";
import { printable } from "../../text.ts";

/** `input` is what the helper reads, or the descriptor that it works on. With `into`, its output goes there. */
export function helper(purpose: string, args: string[], input?: Buffer | number, into?: number): Promise<Buffer> {
  const stdin = Buffer.isBuffer(input) ? "pipe" : (input ?? "ignore");
  const child = spawn(HELPER_PATH, ["workspace", ...args], { env: {}, stdio: [stdin, into ?? "pipe", "pipe"] });
  const output: Buffer[] = [];
  let complaint = "";
  child.stdin?.on("error", () => {}).end(input);
  child.stdout?.on("data", (chunk) => output.push(chunk));
  child.stderr?.on("data", (chunk) => {
    complaint += chunk;
  });
  return new Promise((resolve, reject) => {
    child.on("error", (error) => reject(helperFailure(purpose, error.message)));
    child.on("close", (code) =>
      code === 0 ? resolve(Buffer.concat(output)) : reject(helperFailure(purpose, complaint)),
    );
  });
}

export function helperFailure(purpose: string, complaint: string): CofferdamError {
  return new CofferdamError("workspace", `cannot ${purpose}: ${printable(complaint.trim()) || "the helper was ended"}`);
}

/** What lies in an overlay's upper layer, parents first. native/workspace/layer.c says what `kind` and `text` are. */
export async function scanLayer(upper: string, namespace: "trusted" | "user") {
  const output = fields(await helper("read the sandbox's changes", ["scan", upper, namespace]));
  return (function* () {
    for (let at = 0; at < output.length; at += 3) {
      const [header = "", name = "", text = ""] = output.slice(at, at + 3);
      const [depth = 0, mode = 0, size = 0] = header.slice(2).split(" ").map(Number);
      yield { kind: header[0], depth, mode: mode & 0o7777, size, name, text };
    }
  })();
}

/** Removes a tree that a workload wrote, whatever its depth and modes. */
export async function removeTree(path: string): Promise<void> {
  await helper(`remove ${path}`, ["remove", path]);
}

/** Runs `action` under a lock on the directory. The kernel releases it if we die. */
export async function withLock<T>(directory: string, action: () => Promise<T>): Promise<T> {
  const fd = openSync(directory, "r");
  try {
    await helper(`lock ${directory}`, ["lock"], fd);
    return await action();
  } finally {
    closeSync(fd);
  }
}

/** The descriptor that holds the lock, or undefined if another has it or the path is gone. */
export async function tryLock(path: string, flags = "r"): Promise<number | undefined> {
  let fd: number;
  try {
    fd = openSync(path, flags, 0o600);
  } catch (error) {
    if (errnoOf(error) === "ENOENT") return undefined;
    throw error;
  }
  let locked = false;
  try {
    locked = (await helper(`lock ${path}`, ["try-lock"], fd)).length > 0;
    return locked ? fd : undefined;
  } finally {
    if (!locked) closeSync(fd);
  }
}
