/** What the conformance suite shares: the tiers, the built command and library, and the check for leftovers. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, afterEach, expect } from "vitest";
import { Sandbox } from "../../dist/index.js";
import { mountTable } from "../../src/mount-table.ts";
import { removeTree } from "../../src/state/workspace/helper.ts";

export { Sandbox };
/** COFFERDAM_TEST_TIERS runs the whole suite on others, such as the emulated microVM, which is too slow for every run. */
export const TIERS = process.env.COFFERDAM_TEST_TIERS?.split(",") ?? ["container", "gvisor"];
/** test/kubernetes/conformance.ts fills it in, when every sandbox is a pod. */
export const pods: { processesOf?: (id: string) => string[] } = {};
/** test/server/api/conformance.ts replaces these, when every sandbox is a server's. */
export const target = {
  isServer: false,
  policy: (policy) => policy,
  command: (args, options) => ({ args, options }),
  close: async () => {},
};
export const IS_ROOT = process.getuid?.() === 0;
export const CLI = fileURLToPath(new URL("../../dist/cofferdam.cjs", import.meta.url));

/** One for each test file. */
const scratch = realpathSync(mkdtempSync(join(tmpdir(), "cofferdam-test-")));
/** The state directory of every sandbox and command in the test file. */
export const STATE = join(scratch, "state");
process.env.COFFERDAM_HOME = STATE;
// Otherwise every file would download a kernel, probe KVM and boot a guest.
process.env.COFFERDAM_VM_CACHE ??= join(tmpdir(), `cofferdam-test-guests-${process.getuid()}`);

/** A new directory with these files. It is removed when the test file ends. */
export function directory(files: Record<string, string | Uint8Array> = {}) {
  const path = mkdtempSync(join(scratch, "dir-"));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(path, name)), { recursive: true });
    writeFileSync(join(path, name), content);
  }
  return path;
}

/** The flags of `run` that select a tier. */
export const on = (tier) => ["--profile", "trusted", "--isolation", tier];

const boxes = { test: [], file: [] };
const children = new Set<import("node:child_process").ChildProcess>();

/**
 * A sandbox on a tier, by default in an empty workspace, with `sh(script, options)` added. It is closed after the
 * test or, with `shared` (for `beforeAll`), after the file.
 */
export async function sandbox(tier, policy = {}, { shared = false, ...options } = {}) {
  const whole = {
    profile: "trusted",
    isolation: tier,
    ...policy,
    workspace: { path: directory(), ...policy.workspace },
  };
  const box = await Sandbox.create(target.policy(whole), options);
  boxes[shared ? "file" : "test"].push(box);
  return Object.assign(box, { sh: (script, execOptions?) => box.exec(["sh", "-c", script], execOptions) });
}

/** Starts a program on the host. `done` gives `{ exitCode, signal, stdout, stderr }`, and `until` waits for output. */
export function start([program, ...args], { cwd = scratch, env = {}, input = undefined } = {}) {
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env } });
  children.add(child);
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  child.stdin.on("error", () => {});
  if (input !== null) child.stdin.end(input);
  const done = once(child, "close").then(([exitCode, signal]) => {
    children.delete(child);
    return { exitCode, signal, ...output };
  });
  const until = async (pattern, stream = "stdout") => {
    await expect.poll(() => output[stream], { timeout: 90_000, interval: 20 }).toMatch(pattern);
    return output[stream];
  };
  return { child, output, done, until };
}

/** Starts the built command. `input: null` leaves its stdin open. */
export function startCli(...given) {
  const { args, options } = target.command(...given);
  return start([process.execPath, CLI, ...args], options);
}
/** Runs the built command to its end. */
export const cli = (args, options?) => startCli(args, options).done;

/** A pod's changes outlive a crash only once they have been fetched, which a diff waits for. */
export const fetched = (run = "last") => pods.processesOf && cli(["diff", run]);

export async function logOf(run = "last") {
  const { stdout } = await cli(["log", run, "--json"]);
  return stdout
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}

const listing = (path) => (existsSync(path) ? readdirSync(path) : []);

function ownCgroups() {
  const groups = [...readFileSync("/proc/self/cgroup", "utf8").matchAll(/^\d+:[^:]*:(.*)$/gm)].map(([, path]) => path);
  const roots = mountTable().filter(({ type }) => type.startsWith("cgroup"));
  return [...new Set(roots.flatMap(({ path }) => groups.map((group) => join(path, group))))];
}

export function readProcesses(file) {
  return listing("/proc").flatMap((pid) => {
    try {
      return /^\d+$/.test(pid) ? [[pid, readFileSync(`/proc/${pid}/${file}`, "utf8")]] : [];
    } catch {
      return [];
    }
  });
}

/** A run's processes on the host: those in whose mount table its directory shows, and all that descend from them. */
export function processesOf(id) {
  if (pods.processesOf) return pods.processesOf(id);
  const found = new Set(
    readProcesses("mountinfo").flatMap(([pid, table]) => (table.includes(`/runs/${id}/`) ? [pid] : [])),
  );
  const parents =
    found.size > 0 ? readProcesses("status").map(([pid, text]) => [pid, /^PPid:\s+(\d+)/m.exec(text)[1]]) : [];
  for (const known of found) for (const [pid, parent] of parents) if (parent === known) found.add(pid);
  return [...found];
}

/** Whatever remains of a run besides its log and its unapplied work. */
export function leftoversOf(id) {
  return [
    ...processesOf(id).map((pid) => `process ${pid}`),
    ...mountTable().flatMap(({ path }) => (path.includes(id) ? [`mount ${path}`] : [])),
    ...ownCgroups().flatMap((group) => (existsSync(join(group, `cofferdam-${id}`)) ? [`cgroup ${group}`] : [])),
    ...listing(join(STATE, "runs", id)).filter((name) => ["scratch", "control"].includes(name)),
    ...listing(join(STATE, "live")).filter((name) => name.startsWith(`${id}.running`)),
  ];
}

const checked = new Set();

async function tearDown(closing) {
  await Promise.all(closing.splice(0).map((box) => box.close()));
  const runs = listing(join(STATE, "runs")).filter(
    (id) => !checked.has(id) && !boxes.file.some((box) => box.id === id),
  );
  for (const id of runs) checked.add(id);
  expect(runs.flatMap(leftoversOf)).toEqual([]);
}

afterEach(async () => {
  // Only a test that failed halfway leaves one running.
  for (const child of children) child.kill("SIGKILL");
  await tearDown(boxes.test);
});

afterAll(async () => {
  await tearDown(boxes.file);
  await target.close();
  await removeTree(scratch);
});
