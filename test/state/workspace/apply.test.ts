import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Workspace } from "../../../src/state/workspace/index.ts";
import { IS_ROOT, Project, summary, treeOf } from "./project.ts";

const LINES = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
const asRoot = (context) => context.skip(!IS_ROOT, "needs root");

test("a run that changed nothing leaves nothing", async () => {
  const project = Project.repository({ a: "1\n", "d/b": "2\n" });
  const before = project.tree({ git: true });
  await project.run("touch a; git status; cp d/b x; rm -r d; mkdir d; mv x d/b");
  expect(existsSync(project.directory)).toBe(false);
  expect(project.tree({ git: true })).toEqual(before);
});

test("named paths are applied alone, and the rest stays for later", async () => {
  const project = new Project({ a: "1", file: "1" });
  const workspace = await project.run("echo 2 >a; rm file; mkdir file; echo >file/x; echo >file/y");
  await expect(workspace.apply(["typo"])).rejects.toThrow("no unapplied change at typo");
  await expect(workspace.apply([".."])).rejects.toThrow("no unapplied change at ..");
  await workspace.apply(["file/x"]);
  expect(project.tree()).toEqual({ a: "1", "file/": "", "file/x": "\n" });
  expect(summary(await workspace.changes())).toEqual(["M a", "A file/y"]);
  await workspace.apply();
  expect(Workspace.exists(project.directory)).toBe(false);
});

describe("edits on the host", () => {
  test.each(["during", "after"])("made %s the run are merged", async (when) => {
    const project = new Project({ a: LINES });
    const edit = "sed -i s/9/nine/ a; chmod +x a";
    const workspace = await project.run("sed -i s/1/one/ a", { meanwhile: when === "during" && edit });
    if (when === "after") project.host(edit);
    expect(await workspace.diff()).not.toContain("nine");
    expect((await workspace.apply()).merged).toEqual(["a"]);
    expect(project.tree().a).toBe(`*${LINES.replace("1", "one").replace("9", "nine")}`);
  });

  test("are merged from git's copy of a file that is too large for the early one", async () => {
    const project = new Project({}, "seq 300000 >big; git init -q; git add big");
    const workspace = await project.run("sed -i 1s/.*/first/ big", { meanwhile: "echo last >>big" });
    expect((await workspace.apply()).merged).toEqual(["big"]);
    expect(project.host("head -1 big; tail -1 big")).toBe("first\nlast\n");
  });

  test("that the sandbox saw and added to are no conflict", async () => {
    const project = new Project({ a: "1\n" });
    const workspace = await project.start();
    project.host("echo host | tee -a a new");
    project.inside("echo sandbox | tee -a a new");
    await workspace.apply();
    expect(project.tree()).toEqual({ a: "1\nhost\nsandbox\n", new: "host\nsandbox\n" });
  });

  const clashes = [
    ["the same line", "sed -i s/5/a/ a", "sed -i s/5/b/ a"],
    [
      "an edit that keeps size and time",
      "sed -i s/5/a/ a",
      "cp -p a ../t; printf x 1<>a; printf '1\\n2\\n3\\n4\\nb' 1<>a; touch -r ../t a",
    ],
    ["an edit and a deletion", "echo >>a", "rm a"],
    ["a deletion and an edit", "rm -r d", "echo >>d/b"],
    ["two new files", "echo 1 >n", "echo 2 >n"],
    ["a binary file", "printf '\\0' >>a", "sed -i s/1/x/ a"],
    ["a directory swapped for an older one", "echo 3 >d/b", "mv d gone; mv e d"],
    ["a new file in a directory that became a file", "rm -r d; echo >d", "echo >d/new"],
    ["a directory that became a symlink", "echo >d/new", "rm -r d; mkdir ../outside; ln -s ../outside d"],
  ];
  test.each(clashes.flatMap(([name, ...rest]) => ["during", "after"].map((when) => [name, when, ...rest])))(
    "%s, %s the run, is a conflict that changes nothing",
    async (_, when, inside, host) => {
      const project = new Project({ a: LINES, "d/b": "1", "e/b": "2" });
      const workspace = await project.run(`echo >0; ${inside}`, { meanwhile: when === "during" && host });
      if (when === "after") project.host(host);
      const before = project.tree();
      await expect(workspace.apply()).rejects.toMatchObject({ code: "conflict" });
      expect(project.tree()).toEqual(before);
      expect(existsSync(join(project.base, "outside/new"))).toBe(false);
      expect(summary((await workspace.apply(["0"])).applied)).toEqual(["A 0"]);
    },
  );

  test("survive the deletion of their directory", async () => {
    const project = new Project({ "d/old": "1", a: "1" });
    const workspace = await project.run("rm -r d; echo 2 >a", { meanwhile: "echo >d/new; touch a" });
    await workspace.apply();
    expect(project.tree()).toEqual({ a: "2\n", "d/": "", "d/new": "\n" });
  });

  test("stay in place with keepBoth", async () => {
    const project = new Project({ a: "1" });
    const workspace = await project.run("echo 2 >a", { meanwhile: "echo 3 >a; echo 4 >a.sandbox" });
    expect(await workspace.apply([], { keepBoth: true })).toMatchObject({ kept: ["a"], beside: ["a.sandbox-2"] });
    expect(project.tree()).toEqual({ a: "3\n", "a.sandbox": "4\n", "a.sandbox-2": "2\n" });
  });
});

test("no symlink or hard link leads a write outside", async () => {
  const links =
    "mkdir ../outside; echo keep >../outside/f; ln -s ../outside d; ln -s ../outside/f f; ln ../outside/f hard";
  const project = new Project({ "e/f": "1" }, links);
  const workspace = await project.run("rm -r d f e; mkdir d; echo x | tee d/f f hard; ln -s ../outside e");
  await workspace.apply();
  expect(project.tree()).toEqual({ "d/": "", "d/f": "x\n", f: "x\n", hard: "x\n", e: "-> ../outside" });
  expect(treeOf(join(project.base, "outside"))).toEqual({ f: "keep\n" });
});

describe("what is left out", () => {
  test("whatever would run on the host, until it is named", async () => {
    const hooks = "git config core.hooksPath tools/hooks; ln -s ../../check.sh .git/hooks/pre-push";
    const project = Project.repository({ "check.sh": "", "agent.yaml": "", "src/a": "" }, hooks);
    const held = [
      ".github/workflows/ci.yml",
      "agent.yaml",
      "bare/config",
      "check.sh",
      "src/.VSCode/tasks.json",
      "src/.envrc",
      "tools/hooks/x",
    ];
    const script = [...held, "src/a", "bare/HEAD"]
      .map((name) => `mkdir -p $(dirname ${name}); echo x >${name}`)
      .join(";");
    const workspace = await project.run(`${script}; ln -s src .cargo`, { protect: [join(project.path, "agent.yaml")] });
    expect(await workspace.diff()).toContain("ci.yml");
    const { leftOut } = await workspace.apply(["."]);
    expect(leftOut.map((change) => [change.path, change.leftOut])).toEqual(
      [".cargo", ...held].map((path) => [path, "held"]),
    );
    expect((await workspace.apply(["src"])).applied).toEqual([]);
    expect(summary((await workspace.apply([".github/workflows"])).applied)).toEqual(["A .github/workflows/ci.yml"]);
  });

  test("what git ignores, unless it is tracked or named", async () => {
    const rules = {
      ".gitignore": "\uFEFFdist/\r\n# note\r\n*.log\r\n",
      "sub/.gitignore": "!keep.log\n",
      "old.log": "",
    };
    const project = Project.repository(rules, "git add -f old.log; echo local >>.git/info/exclude");
    const workspace = await project.run(
      "mkdir dist new; echo cache >new/.gitignore; echo x | tee dist/{a,.envrc} {a,old,A,sub/keep}.log B.LOG local new/cache",
    );
    const ignored = (await workspace.changes()).filter((change) => change.leftOut).map((change) => change.path);
    expect(`${ignored.join("\n")}\n`).toBe(
      project.inside("git ls-files -oi --exclude-standard", [
        { ...workspace.roots[0], lower: [workspace.roots[0].upper, project.path], upper: "" },
      ]),
    );
    expect(await workspace.diff()).not.toContain("dist/a");
    await workspace.apply();
    expect(summary((await workspace.apply(["dist"])).leftOut)).toEqual(["A dist/.envrc held"]);
    expect(Object.keys(project.tree())).toEqual(expect.arrayContaining(["dist/a", "sub/keep.log", "B.LOG"]));
  });

  test.each(["host", "inside"])("a .gitignore that is built to stall the matcher (%s)", async (side) => {
    const rules = ["*a", "*?", "*[ab]", "**a", "**/a/", "***/*/"].map((part) => `${part.repeat(30)}b`).join("\n");
    const write = `echo '${rules}\n*.*.*' >.gitignore`;
    const project = new Project({}, side === "host" && write);
    const deep = "a/".repeat(60);
    const workspace = await project.run(
      `${side === "inside" ? write : ""}\nmkdir -p ${deep}; touch x.y.z ${deep}${"a".repeat(200)}`,
    );
    expect(summary(await workspace.changes()).slice(-2)).toEqual([`A ${deep}${"a".repeat(200)}`, "A x.y.z ignored"]);
  });

  test("the hooks of another user's repository, when root runs", async (context) => {
    asRoot(context);
    const project = Project.repository({ "tools/x": "" }, "git config core.hooksPath tools; chown -R 1234 .");
    expect(summary(await (await project.run("echo >tools/x")).changes())).toEqual(["M tools/x held"]);
  });
});

test("closed modes, pipes, set-id bits, huge holes and deep trees are handled", async () => {
  const project = new Project();
  const workspace = await project.run(`
    mkdir shut; echo x >shut/f; chmod 0 shut/f shut; mkfifo pipe; echo >suid; chmod 6777 suid; truncate -s 1T hole
    mkdir -p ${"deep/".repeat(1000)}`);
  const { leftOut } = await workspace.apply();
  expect(leftOut.map((change) => `${change.path.slice(0, 4)} ${change.leftOut}`)).toEqual([
    "deep unsupported",
    "hole unsupported",
    "pipe unsupported",
  ]);
  expect(project.tree()).toEqual({ "shut/": "", "shut/f": "x\n", suid: "*\n" });
  expect(statSync(join(project.path, "suid")).mode & 0o6002).toBe(0);
  await workspace.discard();
  expect(existsSync(project.directory)).toBe(false);
});

test("a rewrite does not open a private file, and chmod 600 applies", async () => {
  const project = new Project({ a: "1", b: "1" }, "chmod 600 a; chmod 644 b");
  await (await project.run("rm a; umask 022; echo 2 >a; chmod 600 b")).apply();
  expect(project.host("stat -c %a a b")).toBe("600\n600\n");
});

test("root leaves files with their owners", async (context) => {
  asRoot(context);
  const project = new Project({ a: "1", b: "1" }, "chown 1234:1235 . a; chown 77:78 b");
  await (await project.run("echo 2 | tee a b; mkdir d; echo >d/new; ln -s a link")).apply();
  expect(project.host("stat -c %u:%g a d d/new link b")).toBe(`${"1234:1235\n".repeat(4)}77:78\n`);
});

test("a write that fails halfway is undone, and can be tried again", async (context) => {
  context.skip(IS_ROOT, "no mode stops root");
  const project = new Project({ a: "1", "z/b": "1" });
  const workspace = await project.run("echo 2 | tee a z/b");
  project.host("chmod 555 z");
  await expect(workspace.apply()).rejects.toThrow(/z\/b: permission denied\n {2}Nothing was applied/);
  expect(project.tree()).toEqual({ a: "1", "z/": "", "z/b": "1" });
  project.host("chmod 755 z");
  await workspace.apply();
  expect(project.tree()).toEqual({ a: "2\n", "z/": "", "z/b": "2\n" });
});

describe("continuing", () => {
  test("takes over what is unapplied, with its bases", async () => {
    const project = new Project({ a: LINES, "d/old": "1", "m/f": "1", done: "1" });
    const first = await project.run("sed -i s/1/one/ a; rm -r d; mv m n; echo 2 >done; ln -s a link");
    const from = project.directory;
    await first.apply(["done"]);
    project.host("sed -i s/9/nine/ a; echo >d/new; echo 3 >done");
    const second = await project.run("ls; cat done; echo 2 >>n/f", { from });
    expect(project.output).toBe("a\ndone\nlink\nn\n3\n");
    expect(existsSync(from)).toBe(false);
    await second.apply();
    const a = LINES.replace("1", "one").replace("9", "nine");
    expect(project.tree()).toEqual({ a, "d/": "", "d/new": "\n", done: "3\n", link: "-> a", "n/": "", "n/f": "12\n" });
  });

  test("leaves the work where it was if the new run never starts", async () => {
    const project = new Project({ ".env": "1" });
    const first = await project.run("echo 2 >>.env", { reveal: [".env"] });
    const options = { path: project.path, reveal: [".env"], hide: [], protect: [], from: project.directory };
    const next = (name, more) => Workspace.create({ ...options, directory: join(project.state, name), ...more });
    await expect(next("hides", { reveal: [] })).rejects.toThrow("Pass --reveal .env");
    const second = await next("second");
    await expect(next("third")).rejects.toThrow("in use by a live run");
    await second.finish();
    expect(summary(await first.changes())).toEqual(["M .env"]);
  });
});
