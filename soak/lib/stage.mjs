// What the parts share: directories, the built command and library, and ways to wait.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, relative } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "../../dist/index.js";
import { CLI } from "../../scripts/lib/process.mjs";
import { verifyLog } from "../../src/evidence/verify.ts";

/** Whatever takes longer than this hangs, even in an emulator on a busy machine. */
export const PATIENCE_MS = 240_000;

export const state = (...names) => join(process.env.COFFERDAM_HOME, ...names);
export const listing = (path) => (existsSync(path) ? readdirSync(path) : []);
export const mount = (...args) => void execFileSync("mount", args);

export function directory(files = {}) {
  const path = mkdtempSync(join(process.env.SOAK_WORK, "dir-"));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(path, name)), { recursive: true });
    writeFileSync(join(path, name), content);
  }
  return path;
}

/** Each file and link below `top` with its content, and each directory that is empty. */
export function contentsOf(top) {
  const entries = readdirSync(top, { recursive: true, withFileTypes: true }).flatMap((entry) => {
    const path = join(entry.parentPath, entry.name);
    if (entry.isDirectory()) return readdirSync(path).length > 0 ? [] : [[relative(top, path), "(empty)"]];
    return [[relative(top, path), entry.isFile() ? readFileSync(path, "utf8") : `-> ${readlinkSync(path)}`]];
  });
  return Object.fromEntries(entries);
}

/** The microVM's memory is that of the guest which run.mjs has booted. */
export const policyFor = (isolation, path, more = {}) => ({
  ...{ profile: "trusted", isolation, workspace: { path } },
  ...(isolation === "microvm" && { limits: { memory: "256MiB" } }),
  ...more,
});

export async function sandbox(tier, path = directory(), more = {}, options = {}) {
  const box = await Sandbox.create(policyFor(tier, path, more), options);
  return Object.assign(box, { sh: (script) => box.exec(["sh", "-c", script], { timeout: PATIENCE_MS }) });
}

/** The arguments of a `run` under this policy. */
export function runOf(policy, script, flags = []) {
  const file = join(directory({ "policy.json": JSON.stringify(policy) }), "policy.json");
  return ["run", "--policy", file, ...flags, "--", "sh", "-c", script];
}

/** Starts the built command. Its input stays open. */
export function start(args, { env, node = [] } = {}) {
  const options = { env: { ...process.env, ...env }, timeout: PATIENCE_MS, killSignal: "SIGABRT" };
  const child = spawn(process.execPath, [...node, CLI, ...args], options);
  const command = { child, stdout: "", stderr: "", isOver: false };
  for (const name of ["stdout", "stderr"]) child[name].on("data", (text) => (command[name] += text));
  child.stdin.on("error", () => {});
  command.done = once(child, "close").then(([exitCode, signal]) => {
    return Object.assign(command, { exitCode, signal, isOver: true });
  });
  return command;
}

export async function cli(...args) {
  const { child, done } = start(args);
  child.stdin.end();
  const result = await done;
  assert.equal(result.signal, null, `cofferdam ${args[0]} hangs or crashes: ${result.stderr}`);
  return result;
}

/** Gives what a command that must succeed has printed. */
export async function succeed(...args) {
  const { exitCode, stdout, stderr } = await cli(...args);
  assert.equal(exitCode, 0, `cofferdam ${args[0]} exits with ${exitCode}: ${stderr}`);
  return stdout;
}

/** Whether `holds` came true in time. */
export async function eventually(holds, patience = PATIENCE_MS) {
  for (const began = performance.now(); !(await holds()); await sleep(5)) {
    if (performance.now() - began > patience) return false;
  }
  return true;
}

export async function timed(action) {
  const began = performance.now();
  return [await action(), performance.now() - began];
}

/** The events of a run that is over, which must verify. */
export function verifiedLog(id) {
  const { intact, status, events, problem } = verifyLog(id);
  assert(intact && status !== "open", `G8: the log of ${id} is ${status}: ${problem}`);
  const lines = readFileSync(state("runs", id, "events.jsonl"), "utf8").split("\n");
  return lines.slice(0, events).map((line) => JSON.parse(line));
}

/** A clean-up that has failed is tried again after a pause, which this cuts short. */
export function hasten() {
  for (const name of listing(state("live"))) utimesSync(state("live", name), 0, 0);
}
