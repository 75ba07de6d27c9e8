// A project on the host, and a shell that sees it through a real overlay in a mount namespace of its own.
import { execFileSync } from "node:child_process";
import {
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { removeTree, Workspace } from "../../../src/state/workspace/index.ts";

export const IS_ROOT = process.geteuid() === 0;
export const COMMIT = "git add -A && git commit -qm";

/** Every path below `top`, with its content or target and whether it is executable. */
export function treeOf(top, { git = false, directories = true } = {}) {
  const tree = {};
  const visit = (directory) => {
    for (const name of readdirSync(Buffer.from(top + directory, "latin1"), "latin1")) {
      const path = `${directory}/${name}`;
      const file = Buffer.from(top + path, "latin1");
      const status = lstatSync(file);
      if (name === ".git" && !git) continue;
      if (status.isSymbolicLink()) tree[path.slice(1)] = `-> ${readlinkSync(file, "latin1")}`;
      if (status.isFile()) tree[path.slice(1)] = (status.mode & 0o100 ? "*" : "") + readFileSync(file, "latin1");
      if (status.isDirectory() && directories) tree[`${path.slice(1)}/`] = "";
      if (status.isDirectory()) visit(path);
    }
  };
  visit("");
  return tree;
}

export function writeTree(top, files) {
  mkdirSync(top, { recursive: true });
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(top, name)), { recursive: true });
    writeFileSync(join(top, name), content);
  }
}

export class Project {
  runs = 0;

  constructor(files = {}, script = "") {
    this.base = realpathSync(mkdtempSync(join(tmpdir(), "cofferdam-workspace-")));
    this.path = join(this.base, "project");
    this.state = join(this.base, "state");
    writeTree(this.path, files);
    writeTree(join(this.base, "home"), {
      ".gitconfig": "[user]\nname = Test User\nemail = user@example.test\n[init]\ndefaultBranch = main\n",
    });
    vi.stubEnv("HOME", join(this.base, "home"));
    vi.stubEnv("COFFERDAM_HOME", this.state);
    for (const name of Object.keys(process.env)) if (/^(GIT|XDG)_/.test(name)) vi.stubEnv(name, undefined);
    onTestFinished(async () => {
      vi.unstubAllEnvs();
      await removeTree(this.base);
    });
    if (script) this.host(script);
  }

  static repository(files, script = "true") {
    return new Project(files, `git init -q && ${COMMIT} first && ${script}`);
  }

  host(script, input) {
    return execFileSync("bash", ["-ec", script], { cwd: this.path, encoding: "utf8", input, stdio: "pipe" });
  }

  tree(options) {
    return treeOf(this.path, options);
  }

  async start(options = {}) {
    this.id = `run${++this.runs}`;
    this.directory = join(this.state, "runs", this.id, "workspace");
    const { path, directory } = this;
    this.workspace = await Workspace.create({ path, directory, reveal: [], hide: [], protect: [], ...options });
    onTestFinished(this.workspace.discard.bind(this.workspace));
    await this.workspace.watch();
    return this.workspace;
  }

  inside(script, roots = this.workspace.roots) {
    const options = IS_ROOT ? "redirect_dir=on,metacopy=off,index=off" : "userxattr";
    const mounts = roots.map(({ path, lower, upper, work }) => {
      const writable = upper ? `,upperdir=${upper},workdir=${work}` : "";
      return `mount -t overlay overlay -o '${options},lowerdir=${lower.join(":")}${writable}' '${path}'`;
    });
    const variables = Object.entries(this.workspace?.setup.env ?? {}).map((pair) => `export ${pair.join("=")}`);
    const whole = [...mounts, ...variables, `cd '${roots[0].path}'`, script].join("\n");
    return execFileSync("unshare", [IS_ROOT ? "-m" : "-Urm", "bash", "-ec", whole], {
      encoding: "utf8",
      stdio: "pipe",
    });
  }

  /** A whole run. `meanwhile` happens on the host after the sandbox's work and before the run ends. */
  async run(script, { meanwhile, ...options } = {}) {
    const workspace = await this.start(options);
    this.output = this.inside(script);
    if (meanwhile) this.host(meanwhile);
    const { problem } = await workspace.finish();
    if (problem) throw new Error(problem);
    return workspace;
  }
}

export const summary = (changes) =>
  changes.map(({ status, path, leftOut }) => [status[0].toUpperCase(), path, leftOut].filter(Boolean).join(" "));
