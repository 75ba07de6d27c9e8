import { spawnSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test, vi } from "vitest";
import { announce } from "../../../src/state/workspace/apply/recovery.ts";
import { recoverApplies, removeTree } from "../../../src/state/workspace/index.ts";
import { dropState } from "../../../src/state/workspace/state.ts";
import { Project } from "./project.ts";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const KILL_ALONE = "kill -KILL $PPID";
/** With its guard, as by a power cut or the end of a container. */
const KILL = "kill -KILL $(pgrep -P $PPID | grep -vx $$) $PPID";
const FILES = { a: "old", "d/x": "old", f: "old" };
const WORK = "echo new >a; rm -r d f; echo new >d; mkdir f; ln -s ../a f/link";
const BEFORE = { ...FILES, "d/": "" };
const AFTER = { a: "new\n", d: "new\n", "f/": "", "f/link": "-> ../a" };
/** The step before which everything but the last file has been replaced. */
const HALFWAY = 18;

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
  expect(cofferdam(project, ["apply", project.id], HALFWAY, KILL).signal).toBe("SIGKILL");
  expect(project.tree()).toMatchObject({ a: "new\n", d: "new\n" });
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
    // Work that is applied is not kept as well.
    expect(existsSync(project.directory)).toBe(isWhole() === 0);
    await project.workspace.apply();
    expect(project.tree()).toEqual(AFTER);
  }
  // Without recovery, some kill did leave half.
  expect(seen).toEqual(new Set([-1, 0, 1]));
}, 120_000);

test("an apply that is killed halfway is undone with no further command", async () => {
  const project = await prepared();
  const halfway = `test -f d && echo HALF && ${KILL_ALONE}; true`;
  const { signal, stdout } = cofferdam(project, ["apply", project.id], HALFWAY, halfway);
  expect([signal, stdout]).toEqual(["SIGKILL", "HALF\n"]);
  await expect.poll(() => readdirSync(`${project.state}/applying`), { timeout: 30_000 }).toEqual([]);
  expect(project.tree()).toEqual(BEFORE);
  await project.workspace.apply();
  expect(project.tree()).toEqual(AFTER);
});

test("another run's apply does not build on half of this one", async () => {
  const project = await prepared();
  const { id } = project;
  const other = await project.run("echo other >a");
  cofferdam(project, ["apply", id], HALFWAY, KILL);
  expect(project.tree()).toHaveProperty("d");
  await other.apply();
  expect(project.tree()).toEqual({ ...BEFORE, a: "other\n" });
});

test("a discard that is killed is finished by the next command", async () => {
  const project = await prepared();
  // As it is just after the first step of the removal.
  announce(project.directory);
  dropState(project.directory);
  await recoverApplies();
  expect([existsSync(project.directory), readdirSync(`${project.state}/applying`)]).toEqual([false, []]);
});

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
