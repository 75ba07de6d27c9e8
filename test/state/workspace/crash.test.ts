import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test, vi } from "vitest";
import { recoverApplies, removeTree } from "../../../src/state/workspace/index.ts";
import { Project } from "./project.ts";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const KILL = "kill -KILL $PPID";
const FILES = { a: "old", "d/x": "old", f: "old" };
const WORK = "echo new >a; rm -r d f; echo new >d; mkdir f; ln -s ../a f/link";
const BEFORE = { ...FILES, "d/": "" };
const AFTER = { a: "new\n", d: "new\n", "f/": "", "f/link": "-> ../a" };

function cofferdam(project, args, step, interruption) {
  const env = { PATH: process.env.PATH, COFFERDAM_HOME: project.state, STEP: step, INTERRUPT: interruption };
  const argv = ["--import", here("interrupt.mjs"), here("../../../dist/cofferdam.cjs"), ...args];
  return spawnSync(process.execPath, argv, { cwd: project.path, env, encoding: "utf8" });
}

async function prepared() {
  const project = new Project(FILES);
  await project.run(WORK);
  return project;
}

/** Kills the apply when it has replaced everything but the last file. */
async function halfApplied() {
  const project = await prepared();
  for (let step = 10; !project.tree().d; step++) {
    await recoverApplies();
    expect(cofferdam(project, ["apply", project.id], step, KILL).signal).toBe("SIGKILL");
  }
  return project;
}

test("SIGKILL at every step leaves all or nothing, and the work is not lost", async () => {
  const seen = new Set();
  for (let step = 1; ; step++) {
    const project = await prepared();
    if (cofferdam(project, ["apply", project.id], step, KILL).status === 0) break;
    const isWhole = () =>
      [BEFORE, AFTER].findIndex((tree) => expect.objectContaining(tree).asymmetricMatch(project.tree()));
    seen.add(isWhole());
    await recoverApplies();
    expect(project.tree()).toEqual([BEFORE, AFTER][isWhole()]);
    await project.workspace.apply();
    expect(project.tree()).toEqual(AFTER);
  }
  // Without recovery, some kill did leave half.
  expect(seen).toEqual(new Set([-1, 0, 1]));
}, 120_000);

test("a recovery that is killed, again and again, is finished by the next command", async () => {
  const project = await halfApplied();
  let step = 1;
  while (cofferdam(project, ["ps"], step, KILL).signal) step++;
  expect(step).toBeGreaterThan(3);
  expect(project.tree()).toEqual(BEFORE);
  expect(readdirSync(`${project.state}/applying`)).toEqual([]);
});

test("an edit between the crash and the recovery is kept", async () => {
  const project = await halfApplied();
  project.host("echo mine >>a");
  await recoverApplies();
  expect(project.tree()).toEqual({ ...BEFORE, a: "new\nmine\n", "a.before-apply": "old" });
});

test("an edit at any step of an apply is kept", async () => {
  const codes = new Set();
  for (let step = 1; ; step++) {
    const project = new Project({ a: "old\n", b: "old\n" });
    await project.run("echo new | tee a b");
    const { status, stdout } = cofferdam(project, ["apply", project.id], step, "echo mine >>b; echo EDITED");
    if (!stdout.includes("EDITED")) break;
    codes.add(status);
    expect(project.tree().b).toContain("mine");
    expect(project.tree().a).toBe(status === 0 ? "new\n" : "old\n");
  }
  expect(codes).toEqual(new Set([0, 1]));
}, 120_000);

test("Ctrl-C among the steps does not cut them off", async () => {
  const project = await prepared();
  cofferdam(project, ["apply", project.id], 12, "kill -INT $PPID");
  expect(project.tree()).toEqual(AFTER);
});

test("with the state on another file system, staging leaves no trace in the workspace", async ({ onTestFinished }) => {
  const project = new Project(FILES);
  project.state = project.host("mktemp -d -p /dev/shm").trim();
  onTestFinished(() => removeTree(project.state));
  vi.stubEnv("COFFERDAM_HOME", project.state);
  await project.run("echo new >a");
  cofferdam(project, ["apply", project.id], 7, KILL);
  expect(Object.keys(project.tree()).join()).toContain(".cofferdam-apply-");
  await project.workspace.apply();
  expect(project.tree()).toEqual({ ...BEFORE, a: "new\n" });
});
