import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { COMMIT, treeOf } from "../state/workspace/project.ts";
import {
  CLI,
  cli,
  directory,
  fetched,
  IS_ROOT,
  on,
  pods,
  STATE,
  sandbox,
  start,
  startCli,
  TIERS,
  target,
} from "./harness.ts";

const SECRET = "made-up-secret-1234";
const home = directory({ ".gitconfig": "[user]\nname = Test User\nemail = user@example.test\n" });
const env = { HOME: home, XDG_CONFIG_HOME: home };

const host = (cwd, script, input?) =>
  execFileSync("bash", ["-ec", script], {
    cwd,
    env: { ...process.env, ...env },
    encoding: "utf8",
    input,
    stdio: "pipe",
  });

function repository(files, script = "true") {
  const path = join(
    directory(Object.fromEntries(Object.entries(files).map(([name, text]) => [`project/${name}`, text]))),
    "project",
  );
  host(path, `git init -qb main; ${COMMIT} first; ${script}`);
  return path;
}

const LAYOUTS = {
  "a repository": ["."],
  "a worktree": ["../tree", "git worktree add -q ../tree"],
  "a submodule": [
    "../super/m",
    "git init -q ../super; cd ../super; git -c protocol.file.allow=always submodule -q add ../project m",
  ],
  "a separate git directory": [".", "git init -q --separate-git-dir ../store"],
  "a subdirectory": ["sub", "true", "--outside-history"],
  "a worktree's subdirectory": ["../tree/sub", "git worktree add -q ../tree", "--outside-history"],
  "a clone with alternates": ["../clone", "git clone -q --shared . ../clone", "--outside-history"],
};

describe.each(TIERS)("the workspace on %s", (tier) => {
  async function run(cwd, script, flags = []) {
    const result = await cli(["run", ...on(tier), ...flags, "--", "sh", "-ec", script], { cwd, env });
    expect(result.exitCode, result.stderr).toBe(0);
    return result;
  }

  test("git need not read unchanged files again, and sees a change of the same size and time", async ({ skip }) => {
    skip(tier !== "container" || Boolean(pods.processesOf) || target.isServer, "files have other inode numbers here");
    const cwd = repository({ a: "1\n", b: "1\n" }, "touch -d 2020-01-01 a b; git status");
    // It compares what the index says of each file, and no content.
    expect((await run(cwd, "git diff-files --name-only")).stdout).toBe("");
    host(cwd, "sleep 1; echo 2 > b; touch -d 2020-01-01 b");
    expect((await run(cwd, "git fsck; git status -s")).stdout).toBe(" M b\n");
  });

  test("a run that changes nothing leaves the workspace byte for byte the same, and only its log", async () => {
    const cwd = repository({ a: "1\n", ".env": SECRET });
    const snapshot = () => [treeOf(cwd, { git: true }), host(cwd, "find . -printf '%p %m %U %T@ %C@\\n'")];
    const before = snapshot();
    const live = startCli(["run", ...on(tier), "--", "sh", "-c", "git status -s; echo up; cat"], {
      cwd,
      env,
      input: null,
    });
    expect(await live.until("up")).toBe("up\n");
    expect(snapshot()).toEqual(before);
    live.child.stdin.end();
    expect((await live.done).stderr).toMatch(/changed +nothing/);
    expect(snapshot()).toEqual(before);
    expect(readdirSync(join(STATE, "last"))).toEqual(["events.jsonl"]);
  });

  test("G6: changes reach the host only on apply, without secrets, hooks or what git ignores", async () => {
    const cwd = repository(
      { a: "1\n", "old/b": "1\n", ".gitignore": ".env\nout\n" },
      `echo ${SECRET} >.env; cp -a . ../copy`,
    );
    const before = treeOf(cwd);
    const { stdout, stderr } = await run(
      cwd,
      `cat .env || true; echo mine >.env; echo 2 >a; python3 -c 'import os; os.rename("old", "new")'; ln -s a link
       mkdir out; echo x | tee out/x .envrc .git/hooks/pre-commit >/dev/null`,
    );
    expect(stdout).toBe("");
    expect(stderr).toMatch(/hidden +\.env/);
    expect(treeOf(cwd)).toEqual(before);

    const diff = await cli(["diff", "last"], { cwd, env });
    host(cwd, "cd ../copy; git apply", diff.stdout);
    expect(diff.stderr).toContain("it can run code on the host: .envrc");
    const applied = await cli(["apply", "last"], { cwd, env });
    expect(applied.stdout).toMatch(/ignores it: out\n {2}To apply it: cofferdam apply \w+ out\n/);
    expect(host(cwd, "git status -s; cat .env; ls .git/hooks | grep -v sample || true")).toBe(
      ` M a\n D old/b\n?? link\n?? new/\n${SECRET}\n`,
    );
    await cli(["apply", "last", "../.envrc"], { cwd: join(cwd, "new"), env });
    expect(treeOf(cwd)).toEqual(treeOf(join(cwd, "../copy")));

    expect(JSON.parse((await cli(["discard", "last", "--json"])).stdout).discarded).toBe(true);
    expect(readdirSync(join(STATE, "last"))).toEqual(["events.jsonl"]);
    expect((await run(cwd, "cat .env", ["--reveal", ".env"])).stdout).toBe(`${SECRET}\n`);
  });

  test("a .env that the host creates during the run stays hidden, and the workload can write its own", async ({
    skip,
  }) => {
    skip(Boolean(pods.processesOf) || target.isServer, "it has a copy, which no later file reaches");
    const path = directory();
    const box = await sandbox(tier, { workspace: { path } });
    host(path, `echo ${SECRET} >.env; echo shown >other`);
    expect((await box.sh("cat .env other; echo mine >.env.local; ls -A")).stdout).toBe("shown\n.env.local\nother\n");
    await box.apply();
    expect(treeOf(path)).toEqual({ ".env": `${SECRET}\n`, ".env.local": "mine\n", other: "shown\n" });
  });

  test("G6: a conflict changes nothing, exits 1 and keeps the work", async () => {
    const cwd = directory({ a: "1\n" });
    await run(cwd, "echo 2 | tee a b");
    host(cwd, "echo 3 >a");
    const refused = await cli(["apply", "last", "--json"]);
    expect(refused.exitCode).toBe(1);
    expect(JSON.parse(refused.stdout).conflicts).toEqual([{ path: "a", reason: "both sides changed it" }]);
    expect(treeOf(cwd)).toEqual({ a: "3\n" });
    expect((await cli(["apply", "last", "--keep-both"])).exitCode).toBe(0);
    expect(treeOf(cwd)).toEqual({ a: "3\n", "a.sandbox": "2\n", b: "2\n" });
  });

  test.each(Object.keys(LAYOUTS))("git works in %s, and commits made inside apply", async (name) => {
    const [place, layout, ...flags] = LAYOUTS[name];
    const cwd = join(repository({ a: "1\n", "sub/a": "1\n", "sub/.env": SECRET }, layout), place);
    const script = `git status -s; echo 2 >a; ${COMMIT} second; git log --format=%s`;
    const { stdout } = await run(cwd, script, ["--apply", ...flags]);
    expect(stdout).toBe("second\nfirst\n");
    expect(
      host(cwd, "git fsck --no-dangling; git status -s; git show --format='%s %an %ae' --name-only --relative"),
    ).toBe("second Test User user@example.test\n\na\n");
  });

  test("G2: a subdirectory does not get its repository's other files through git, unless asked", async () => {
    const cwd = join(repository({ other: SECRET, "sub/a": "1\n" }), "sub");
    const script = "git show HEAD:other || true";
    const { stdout, stderr } = await run(cwd, script);
    expect(stdout).toBe("");
    expect(stderr).toMatch(/git will not work inside.*\n.*--outside-history/);
    expect((await run(cwd, script, ["--outside-history"])).stdout).toBe(SECRET);
  });

  test("diff and apply work on a live run, again and again", async () => {
    const path = repository(
      { a: "1\n2\n3\n4\n5\n", "d/f": "1\n" },
      "git config user.name T; git config user.email t@example.test",
    );
    const box = await sandbox(tier, { workspace: { path } });
    const step = async (script) => {
      expect(await box.sh(script)).toMatchObject({ exitCode: 0, stderr: "" });
      expect(await cli(["apply", box.id])).toMatchObject({ exitCode: 0, stderr: "" });
    };
    await box.sh("sed -i s/1/one/ a");
    expect((await cli(["diff", box.id])).stdout).toContain("-1\n+one\n");
    expect((await cli(["discard", box.id])).stderr).toContain("still live");
    host(path, "sed -i s/5/five/ a");
    await step("mkdir n; echo 1 >n/x; echo 1 >n/y");
    expect(await box.changes()).toEqual([]);
    await step(`sed -i s/one/uno/ a; rm n/x; ${COMMIT} second`);
    await step(`mv d e; rm -r n; ${COMMIT} third`);
    expect((await box.sh("cat e/f; git status -s")).stdout).toBe("1\n");
    await box.close();
    await box.apply();
    expect(treeOf(path)).toEqual({ a: "uno\n2\n3\n4\nfive\n", "e/": "", "e/f": "1\n" });
    expect(host(path, "git fsck --no-dangling; git log --format=%s; git status -s")).toBe(
      "third\nsecond\nfirst\n M a\n",
    );
  });

  test("G6: work survives SIGKILL of the supervisor, and --continue picks it up", async () => {
    const cwd = directory({ a: "1\n", gone: "" });
    const script = "echo 2 >>a; rm gone; mkdir d; echo 1 >d/x; echo up; cat";
    const live = startCli(["run", ...on(tier), "--", "sh", "-c", script], { cwd, env, input: null });
    await live.until("up");
    await fetched();
    live.child.kill("SIGKILL");
    await live.done;
    const { stdout } = await run(cwd, "ls; echo 3 | tee -a a d/x >d/y", ["--continue", "last"]);
    expect(stdout).toBe("a\nd\n");
    expect((await cli(["diff", "last", "--stat"])).stdout).toBe("M a\nA d/x\nA d/y\nD gone\n");
    await cli(["apply", "last"]);
    expect(treeOf(cwd)).toEqual({ a: "1\n2\n3\n", "d/": "", "d/x": "1\n3\n", "d/y": "3\n" });
  });

  test("names and modes chosen inside stay text in every report", async () => {
    const cwd = directory();
    const reports = [
      await run(
        cwd,
        String.raw`d=$(printf 'a\033[2J\233\377'); mkdir "$d"; printf '\033]0;x\a' >"$d/.envrc"; echo >"$d/f"; chmod 0 "$d"/f "$d"`,
      ),
    ];
    for (const args of [["diff"], ["diff", "--stat"], ["diff", "--json"], ["apply"]])
      reports.push(await cli([...args, "last"]));
    for (const { stdout, stderr, exitCode } of reports) {
      expect(exitCode, stderr).toBe(0);
      expect(stdout + stderr).toContain("[2J");
      expect(stdout + stderr).not.toMatch(/(?![\n\t])\p{Cc}/u);
    }
    expect(treeOf(cwd, { directories: false })).toEqual({ "a\x1b[2J\x9b\xff/f": "\n" });
  });

  test("a mount point below the workspace is hidden as root, and else refused by name", async () => {
    const cwd = directory({ a: "", "volume/.env": SECRET });
    const mounted = [
      "unshare",
      IS_ROOT ? "-m" : "-Ucm",
      "--keep-caps",
      "sh",
      "-ec",
      'mount -t tmpfs none volume; exec "$@"',
      "sh",
    ];
    const command = [process.execPath, CLI, "run", ...on(tier), "--", "ls", "-AR"];
    const { exitCode, stdout, stderr } = await start([...mounted, ...command], { cwd, env }).done;
    expect([exitCode, stdout], stderr).toEqual(IS_ROOT ? [0, ".:\na\n"] : [125, ""]);
    expect(stderr).toMatch(IS_ROOT ? /hidden +volume/ : `${cwd}/volume is a mount point`);
  });

  test("root can work in another user's private workspace, and leaves it theirs", async ({ skip }) => {
    skip(!IS_ROOT, "needs root");
    const cwd = repository({ "d/a": "1\n", "d/.env": SECRET }, "chown -R 1234:1234 .; chmod -R go= .");
    await run(cwd, `echo 2 | tee d/a d/new; ${COMMIT} second`, ["--apply"]);
    expect(host(cwd, "find . ! -user 1234; cat d/new; git -c safe.directory=* --git-dir .git log --format=%s")).toBe(
      "2\nsecond\nfirst\n",
    );
  });
});
