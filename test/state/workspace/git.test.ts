import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { prepareOwner } from "../../../src/state/workspace/git/owners.ts";
import { MOST_PRINTED } from "../../../src/state/workspace/git/program.ts";
import { walk } from "../../../src/state/workspace/start/walk.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { COMMIT, Project, summary } from "./project.ts";

const FILES = { a: "1\n", b: "1\n", "sub/a": "1\n" };
const HEALTH = "git fsck --no-dangling --no-progress; git status --short; git log --format=%s";
const LOCAL = "git -c protocol.file.allow=always";

describe.each([
  ["a plain repository", "true", "."],
  ["packed refs", "git gc -q", "."],
  ["index version 4", "git update-index --index-version 4", "."],
  ["a split index", "git config core.splitIndex true; git update-index --split-index", "."],
  ["a sparse index", "git sparse-checkout set --sparse-index other", "."],
  ["SHA-256", `rm -rf .git; git init -q --object-format=sha256; ${COMMIT} first`, "."],
  ["a detached HEAD", "git checkout -q --detach", "."],
  ["a worktree", "git worktree add -q ../tree", "../tree"],
  ["a submodule", `git init -q ../super; cd ../super; ${LOCAL} submodule -q add ../project m`, "../super/m"],
  ["a separate git directory", "git init -q --separate-git-dir ../store", "."],
  ["a subdirectory", "true", "sub"],
  ["alternates", "git clone -q --shared . ../clone", "../clone"],
])("%s", (_, layout, place) => {
  test("takes commits made inside", async () => {
    const project = Project.repository(FILES, layout);
    project.path = join(project.path, place);
    const workspace = await project.run(`git status --short; echo 2 >a; echo >new; ${COMMIT} second`, {
      meanwhile: "touch a; git status",
      outsideHistory: ["sub", "../clone"].includes(place),
    });
    expect(project.output).toBe("");
    expect(project.host("git log --format=%s")).toBe("first\n");
    project.host("git apply --check", await workspace.diff());
    expect(await workspace.apply()).toMatchObject({ leftOut: [], flagged: [] });
    expect(project.host(HEALTH)).toBe("second\nfirst\n");
    expect(project.host("git reflog -1")).toContain("second");
    expect(existsSync(project.directory)).toBe(false);
  });
});

test.each([2, 3, 4])("an index of version %i shows with the owner that the files have inside", async (version) => {
  const long = `${"d".repeat(200)}/`.repeat(20) + "f".repeat(75);
  const project = Project.repository(
    FILES,
    `git update-index --add --cacheinfo 100644,$(git rev-parse :a),${long}
     ${version > 2 ? "echo >new; git add -N new;" : ""} git update-index --index-version ${version}`,
  );
  await project.start({ owner: 4321 });
  const listing = "git fsck --no-dangling; git ls-files -s";
  expect(project.inside(listing)).toBe(project.host(listing));
  expect(project.inside("git ls-files --debug sub/a")).toContain("uid: 4321\tgid: 4321");
});

test("an index that is replaced during the walk is read again", () => {
  const project = Project.repository(FILES, "true");
  const withOwner = prepareOwner(4321, project.path, join(project.path, ".git"));
  expect(withOwner().includes("staged-late"), "the control").toBe(false);
  project.host("echo >staged-late; git add staged-late");
  expect(withOwner().includes("staged-late")).toBe(true);
});

test("what a program beside the walk prints is bounded", async () => {
  const printedBy = async (size) => {
    const argv = ["head", "-c", `${size}`, "/dev/zero"];
    const walked = await walk(directoryWith({}), [directoryWith({})], "0", { argv, env: process.env });
    return (await walked.printed).length;
  };
  expect(await printedBy(MOST_PRINTED), "the control").toBe(MOST_PRINTED);
  expect(await printedBy(MOST_PRINTED + 1)).toBe(0);
});

test("commits in a submodule of the workspace apply", async () => {
  const project = Project.repository(
    FILES,
    `git clone -q . ../lib; ${LOCAL} submodule -q add ../lib m/lib; ${COMMIT} lib`,
  );
  const workspace = await project.run(`cd m/lib; echo 2 >a; ${COMMIT} inner; cd ../..; ${COMMIT} outer`);
  expect((await workspace.apply()).leftOut).toEqual([]);
  expect(project.host(`${HEALTH}; cd m/lib; ${HEALTH}`)).toBe("outer\nlib\nfirst\ninner\nfirst\n");
});

test("a repository made inside applies without its settings", async () => {
  const project = new Project(FILES);
  const workspace = await project.run(`git init -q; ${COMMIT} first; git config core.fsmonitor false`);
  expect(summary((await workspace.apply()).leftOut)).toContain("A .git/config git");
  expect(project.host(HEALTH)).toBe("first\n");
});

test.each([
  ["a repository's own directory", "echo 'gitdir: ../project/.git' >../other/.git"],
  ["another worktree's", "git worktree add -q ../tree; cp ../tree/.git ../other"],
  ["another tree's separate one", "git init -q --separate-git-dir ../store; sleep 0.2; cp .git a ../other"],
  ["a symlink", "ln -s ../project/.git ../other/.git"],
])("a .git that points at %s is not followed", async (_, script) => {
  const project = Project.repository(FILES, `mkdir ../other; ${script}`);
  const { roots, notes } = await project.start({ path: join(project.base, "other") });
  expect(roots).toHaveLength(1);
  expect(notes.join()).toContain("does not point back");
});

test.each([
  ["above the workspace", "true", "sub"],
  ["that is borrowed", "git clone -q --shared . ../clone", "../clone"],
])("history %s shows only when asked for", async (_, layout, place) => {
  const project = Project.repository(FILES, layout);
  const path = join(project.path, place);
  const { roots, notes } = await project.start({ path });
  expect(roots).toHaveLength(1);
  expect(notes.join()).toMatch(/not work inside.*--outside-history/);
  expect((await project.start({ path, outsideHistory: true })).roots).toHaveLength(2);
});

test("a subdirectory has the ignore rules above it, and its commits continue only with the history", async () => {
  const project = Project.repository({ ...FILES, ".gitignore": "out\n" });
  const path = join(project.path, "sub");
  expect(summary(await (await project.run("echo >out", { path })).changes())).toEqual(["A out ignored"]);
  await project.run(`echo 2 >a; ${COMMIT} second`, { path, outsideHistory: true });
  await expect(project.start({ path, from: project.directory })).rejects.toThrow("Pass --outside-history");
});

test("an untracked directory does not get the repository above it, nor its ignore rules", async () => {
  const project = Project.repository({ ...FILES, ".gitignore": "scratch\n" }, "mkdir scratch");
  const workspace = await project.run("echo >x", { path: join(project.path, "scratch"), outsideHistory: true });
  expect(workspace.roots).toHaveLength(1);
  expect(summary(await workspace.changes())).toEqual(["A x"]);
});

test("the user's name and email are carried, and no other setting", async () => {
  const project = new Project({}, `git config --global user.name 'A "B"'; git config --global credential.helper store`);
  const { files } = (await project.start()).setup;
  const settings = project.host("git config -f - -l", files["/etc/gitconfig"]);
  expect(settings).toContain('user.name=A "B"\nuser.email=user@example.test\n');
  expect(settings).not.toContain("credential");
});

test("settings, hooks and pointers are never applied or run, named or not", async () => {
  const project = Project.repository(FILES);
  const canary = join(project.base, "canary");
  const workspace = await project.run(`
    echo 2 >a; ${COMMIT} second; git replace HEAD HEAD~; echo 'gitdir: ../x' >sub/.git
    printf '#!/bin/sh\ntouch ${canary}\n' >.git/hooks/post-index-change; chmod +x .git/hooks/*
    echo /x >.git/objects/info/alternates; echo '[core] fsmonitor = touch ${canary}' >>.git/config`);
  await workspace.diff();
  await workspace.apply();
  const { applied, leftOut } = await workspace.apply([".git/config", ".git/hooks", "sub/.git", ".git"]);
  expect(applied).toEqual([]);
  expect(leftOut).toHaveLength(5);
  expect(project.host(HEALTH)).toBe("second\nfirst\n");
  expect(existsSync(canary)).toBe(false);
  project.host(`cp ${workspace.roots[0].upper}/.git/config .git; git status`);
  expect(existsSync(canary)).toBe(true);
});

test("a clone into an ignored directory is left out with it", async () => {
  const project = Project.repository({ ...FILES, ".gitignore": "deps\n" });
  const workspace = await project.run("git clone -q --no-hardlinks . deps/lib");
  expect((await workspace.apply()).applied).toEqual([]);
  await workspace.apply(["deps"]);
  expect(project.host(`cd deps/lib; ls -d .git; ${HEALTH}`)).toBe(".git\nfirst\n");
});

test("a bare repository cannot be put together over two applies", async () => {
  const project = new Project({ "x/config": "[core]\n" });
  const workspace = await project.run("echo 'ref: refs/heads/main' | tee x/HEAD HEAD");
  expect(summary(await workspace.changes())).toEqual(["A HEAD", "A x/HEAD held"]);
});

test("a commit that touches a held file is flagged", async () => {
  const project = Project.repository({ ...FILES, ".vscode/old": "" });
  const workspace = await project.run(
    `git checkout -qb x; echo >.envrc; ${COMMIT} held; echo 2 >a; ${COMMIT} plain; git checkout -q main`,
  );
  const { flagged } = await workspace.apply();
  expect(flagged).toEqual([{ commit: project.host("git rev-parse x~").trim(), paths: [".envrc"] }]);
});

test("the sandbox's index cannot make the host's git overlook a file", async () => {
  const project = Project.repository(FILES);
  await (await project.run("echo 2 >a; git add a; git update-index --assume-unchanged a b; echo 3 | tee a b")).apply();
  expect(project.host("git status --short")).toBe("MM a\n M b\n");
});

test("what each side staged is combined", async () => {
  const project = Project.repository(FILES);
  await (await project.run("echo 2 >a; git add a", { meanwhile: "echo 2 >b; git add b" })).apply();
  expect(project.host("git status --short")).toBe("M  a\nM  b\n");
});

test("packing on either side is no conflict, and deletes none of the host's objects", async () => {
  const project = Project.repository(FILES, "git branch old; git branch a/b; git pack-refs --all; git branch loose");
  const workspace = await project.run(
    `git branch -qD old a/b; git branch a; echo 2 >a; ${COMMIT} second; git gc -q --prune=now`,
    {
      meanwhile: "git branch mine $(git commit-tree -m mine HEAD^{tree}); git gc -q",
    },
  );
  await workspace.apply();
  expect(project.host(`${HEALTH}; git branch --format='%(refname:short) %(subject)'`)).toBe(
    "second\nfirst\na first\nloose first\nmain second\nmine mine\n",
  );
});

test.each(["true", "git gc -q"])("a branch that moved on both sides is a conflict (then: %s)", async (then) => {
  const project = Project.repository(FILES, then);
  const workspace = await project.run(`echo 2 >a; ${COMMIT} theirs`, {
    meanwhile: `echo 2 >b; ${COMMIT} ours; ${then}`,
  });
  await expect(workspace.apply()).rejects.toThrow(".git/refs/heads/main: it moved on the host as well");
  await workspace.apply([], { keepBoth: true });
  expect(project.host(`${HEALTH}; git log -1 --format=%s main.sandbox`)).toBe("M  a\nours\nfirst\ntheirs\n");
});

test("apply waits for the host's git to let go of its lock", async () => {
  const project = Project.repository(FILES);
  const workspace = await project.run("echo 2 >a; git add a", { meanwhile: "touch .git/index.lock" });
  await expect(workspace.apply()).rejects.toThrow(".git/index.lock: git is at work");
});

test.each(["rm -rf .git", `rm -rf .git; git init -q; ${COMMIT} anew`])(
  "`%s` inside leaves the host's history",
  async (script) => {
    const project = Project.repository(FILES, "git branch other");
    const before = project.tree({ git: true });
    await (await project.run(script)).apply();
    expect(project.tree({ git: true })).toEqual(before);
  },
);

test("a name in packed-refs cannot lead out of refs", async () => {
  const project = Project.repository(FILES);
  const before = project.tree({ git: true });
  await (
    await project.run(`echo "$(git rev-parse HEAD) refs/../hooks/x" >.git/packed-refs; echo junk >.git/index`)
  ).apply();
  expect(project.tree({ git: true })).toEqual(before);
});

test("commits carry over to a run that continues", async () => {
  const project = Project.repository(FILES, "git gc -q");
  await project.run(`echo 2 >a; ${COMMIT} second; git config a.b c`);
  const workspace = await project.run(`git config a.b; echo 3 >a; ${COMMIT} third`, { from: project.directory });
  await workspace.apply();
  expect(project.host(HEALTH)).toBe("third\nsecond\nfirst\n");
});
