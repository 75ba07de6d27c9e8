// Large workspaces: what they add to a start and a diff, and how fast ordinary work runs in one.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { CLI, SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading, timed } from "../compare.mjs";
import { CLEAN, fileNumber, fill, servePackages, WORK } from "../project.mjs";

const HOST = "packages.example.test";
const FILES = 50_000;
const SECRET = `${fileNumber(9).replace(/[^/]+$/, "")}.env`;

async function inScratch(part) {
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const { PATH, XDG_RUNTIME_DIR } = process.env;
  const env = { PATH, XDG_RUNTIME_DIR, HOME: join(directory, "home"), COFFERDAM_HOME: join(directory, "state") };
  mkdirSync(env.HOME);
  const output = (cwd, [program, ...args]) =>
    execFileSync(program, args, { cwd, env, encoding: "utf8", stdio: "pipe", maxBuffer: Infinity });
  try {
    return await part({ directory, env, output });
  } finally {
    execFileSync("sh", ["-c", 'rm -rf "$0" 2>/dev/null || { chmod -R u+rwx "$0" && rm -rf "$0"; }', directory]);
  }
}

const cofferdam = (...args) => [process.execPath, CLI, ...args];
const CONTAINER = cofferdam("run", "--profile", "trusted", "--");

function commitAll(output, path) {
  const commit = "git -c user.name=bench -c user.email=bench@example.test -c gc.auto=0 commit -qm all";
  // Git reads again whatever is as new as its index.
  output(path, ["sh", "-ec", `git init -q; sleep 1; git -c core.bigFileThreshold=1 add .; ${commit}`]);
}

export const sizes = () =>
  inScratch(async ({ directory, output }) => {
    const paths = new Map([100, FILES, 10 * FILES].map((count) => [count, join(directory, `${count}`)]));
    for (const [count, path] of paths) {
      fill(path, count, (n) => (n < 10 ? `line ${n}\n` : ""));
      commitAll(output, path);
      writeFileSync(join(path, SECRET), "KEY=made-up\n");
      if (output(path, [...CONTAINER, "sh", "-c", `cat ${SECRET} || true`])) throw new SetupError("a secret showed");
    }
    execFileSync("sync", ["--file-system", directory]);
    const each = (name, command) =>
      Object.fromEntries([...paths].map(([count, path]) => [`${name}, ${count} files`, [path, command(path)]]));
    const measure = (route) => timed(() => output(...route));

    heading("A whole `run -- true` on the container, in a repository with a secret seven directories down");
    const routes = { ...each("run", () => [...CONTAINER, "true"]), ...each("find", () => ["find", "-name", ".env"]) };
    const [small, large, huge, , findLarge, findHuge] = await compare(routes, 11, "ms", measure);

    heading("`cofferdam diff` of ten changed files");
    const edit = Array.from({ length: 10 }, (_, n) => `echo more >> ${fileNumber(n)}`).join("; ");
    const diffs = each("diff", (path) => {
      output(path, [...CONTAINER, "sh", "-c", edit]);
      const { run } = JSON.parse(output(path, cofferdam("log", "last", "--json")).split("\n")[0]);
      const diff = cofferdam("diff", run);
      if (output(path, diff).match(/^\+more$/gm)?.length !== 10) throw new SetupError("the diff is not of ten files");
      return diff;
    });
    const [smallDiff, largeDiff, hugeDiff] = await compare(diffs, 11, "ms", measure);
    return [
      { name: "added to a start by 50,000 files / find", ratio: (large - small) / findLarge, most: 1 },
      { name: "added to a start by 500,000 files / find", ratio: (huge - small) / findHuge, most: 1 },
      { name: "diff among 50,000 files / among 100", ratio: largeDiff / smallDiff, most: 1.5 },
      { name: "diff among 500,000 files / among 100", ratio: hugeDiff / smallDiff, most: 1.5 },
    ];
  });

/** A shell that stays up behind `launcher`, so that no start is in a figure. */
async function openShell({ path, launcher }, env) {
  const [program, ...args] = [...launcher, "sh"];
  const child = spawn(program, args, { cwd: path, env });
  const closed = once(child, "close");
  let complaint = "";
  child.stderr.on("data", (chunk) => {
    complaint += chunk;
  });
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const run = async (script) => {
    child.stdin.write(`(${script}) </dev/null >&2; echo $?\n`);
    if ((await lines.next()).value === "0") return;
    child.stdin.end();
    throw new SetupError(`${script} failed under ${program}\n${complaint}`);
  };
  await run("true");
  return { run, close: () => child.stdin.end() && closed };
}

/** Each gets a repository of its own, since those with no private layer write to it. */
function routesIn({ directory, output }, server, tier) {
  const project = (name, host = "127.0.0.1") => {
    const path = join(directory, `${tier}-${name}`);
    fill(path, FILES);
    server.furnish(path, host);
    commitAll(output, path);
    return path;
  };
  const policy = join(directory, `${tier}.json`);
  const egress = { allow: [`${HOST}:${server.port}`], pin: { [HOST]: "127.0.0.1" } };
  writeFileSync(policy, JSON.stringify({ profile: "trusted", isolation: tier, egress }));
  const ours = { path: project("ours", HOST), launcher: cofferdam("run", "--policy", policy, "--") };
  const path = project("bare");
  if (tier === "container") {
    const layers = `d=$(mktemp -d -p ${directory}); mkdir $d/upper $d/work`;
    const mount = `mount -t overlay -o lowerdir=$PWD,upperdir=$d/upper,workdir=$d/work,volatile,userxattr overlay $PWD`;
    const overlay = ["unshare", "-rm", "sh", "-ec", `${layers}; ${mount}; cd $PWD; exec $0`];
    return { container: ours, unsandboxed: { path, launcher: [] }, "a bare overlay": { path, launcher: overlay } };
  }
  // Without --rootless, `runsc do` adds a link and NAT rules to the machine's own network, and turns forwarding on.
  const bare = (...flags) => ["runsc", `--root=${directory}/runsc`, "--rootless", "--network=host", ...flags];
  return {
    gVisor: ours,
    "bare runsc, writing to memory": { path, launcher: bare("do") },
    "bare runsc, writing to the host": { path: project("direct"), launcher: bare("do", "--force-overlay=false") },
    "bare runsc, which sees the host's edits": {
      path: project("shared"),
      launcher: bare("--file-access=shared", "do", "--force-overlay=false"),
    },
  };
}

const workOn = (tier, rounds, against, most) =>
  inScratch(async (scratch) => {
    const server = await servePackages(scratch.directory);
    const [shells, targets] = [{}, []];
    const judge = async (name, routes, measure) => {
      heading(`${name} among ${FILES} files, on ${tier}`);
      const [ours, ...others] = await compare(routes, rounds, "ms", measure);
      const base = tier === "container" ? others[0] : Math.min(...others);
      targets.push({ name: `${name}, ${tier} / ${against}`, ratio: ours / base, most });
    };
    const status = 'changes=$(git status --porcelain) && test -z "$changes"';
    try {
      const routes = routesIn(scratch, server, tier);
      const names = Object.fromEntries(Object.keys(routes).map((name) => [name, name]));
      await judge("first git status", names, async (name) => {
        await shells[name]?.close();
        shells[name] = await openShell(routes[name], scratch.env);
        return timed(() => shells[name].run(status));
      });
      await judge("git status again", shells, (shell) => timed(() => shell.run(status)));
      // The others write to the bare overlay's lower layer, which it does not allow.
      await shells["a bare overlay"]?.close();
      delete shells["a bare overlay"];
      for (const [name, script] of Object.entries(WORK)) {
        await judge(name, shells, async (shell) => {
          const time = await timed(() => shell.run(script));
          await shell.run(CLEAN);
          return time;
        });
      }
      return targets;
    } finally {
      await Promise.all(Object.values(shells).map((shell) => shell.close()));
      server.close();
    }
  });

export const work = () => workOn("container", 7, "unsandboxed", 1.15);
export const workOnGvisor = () => workOn("gvisor", 3, "best bare runsc", 1.1);
