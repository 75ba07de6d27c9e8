/** Files that the host runs, or takes orders from, without anyone asking it to. */
import { dirname, join } from "node:path";
import { isWithin } from "../../../paths.ts";
import { namesIn, statOf } from "../files.ts";
import { lineage } from "../lineage.ts";
import { realOf } from "../start/places.ts";
import type { State } from "../state.ts";

const HELD = {
  shell: `.envrc .direnv .autoenv .autoenv.zsh .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile
    .zshrc .zshenv .zprofile .zlogin .zlogout config.fish .mise .mise.toml .mise.local.toml mise.toml mise.local.toml
    .gdbinit .lldbinit .ripgreprc .rprofile .ssh`,
  editor: `.vscode .idea .zed .fleet .helix .devcontainer .devcontainer.json .exrc .vimrc .lvimrc .nvimrc .nvim.lua
    .lazy.lua .dir-locals.el .dir-locals-2.el .gitpod.yml`,
  git: `.gitconfig .gitmodules .lfsconfig .githooks .husky .pre-commit-config.yaml .pre-commit-config.yml .lefthook
    lefthook.yml lefthook.yaml .lefthook.yml .lefthook.yaml lefthook-local.yml .hg .jj`,
  ci: `.github/workflows .github/actions .gitea/workflows .forgejo/workflows .gitlab-ci.yml .gitlab/ci .circleci .ci
    .buildkite .travis.yml .drone.yml .woodpecker .woodpecker.yml .cirrus.yml jenkinsfile azure-pipelines.yml
    bitbucket-pipelines.yml appveyor.yml .appveyor.yml cloudbuild.yaml buildspec.yml`,
  agent: `.claude .claude.json .mcp.json .codex .gemini .cursor .cursorrules .windsurf .continue .roo .kiro .amazonq
    .opencode opencode.json opencode.jsonc .aider.conf.yml .github/hooks`,
  packages: `.npmrc .yarnrc .yarnrc.yml .yarn/plugins .yarn/releases .pnpmfile.cjs bunfig.toml .cargo/config
    .cargo/config.toml .mvn/extensions.xml`,
  policy: "cofferdam.yaml cofferdam.yml cofferdam.json",
};

const NAMES = new Set(Object.values(HELD).join(" ").split(/\s+/));
/** A symlink in the place of one of these would lead a held name to a file that is not held. */
const PARENTS = new Set([...NAMES].filter((name) => name.includes("/")).map(dirname));
/** What makes git run a program, in a directory that it takes for a bare repository. */
const BARE_SETTINGS = new Set(["config", "config.worktree", "commondir", "hooks"]);

/** Case is ignored, since some file systems ignore it. */
function isHeldName(name: string, parent: string): boolean {
  const lower = name.toLowerCase();
  return NAMES.has(lower) || NAMES.has(`${parent.toLowerCase()}/${lower}`) || lower.endsWith(".code-workspace");
}

/** Where the host's own hooks and settings lead by symlink, such as `.git/hooks/pre-commit` to a script. */
function linkedTargets({ path: top, repository, protect }: State): string[] {
  const targets: string[] = [];
  const follow = (path: string, depth: number) => {
    const real = realOf(path);
    if (real !== path) targets.push(real);
    if (depth > 0 && statOf(real)?.isDirectory()) for (const name of namesIn(real)) follow(join(real, name), depth - 1);
  };
  const present = new Set(namesIn(top));
  for (const name of NAMES) if (present.has(name.split("/")[0] ?? "") && name !== ".direnv") follow(join(top, name), 1);
  for (const path of repository ? [join(repository.common, "hooks"), ...protect] : protect) follow(path, 1);
  return targets;
}

/** Gives the topmost held path at or above a path, if there is one. `exists` answers for the sandbox's view. */
export function heldRule(state: State, exists: (path: string) => boolean) {
  const special = new Set([...state.protect, ...linkedTargets(state)].filter((path) => path !== state.path));
  const top = state.repository?.top ?? state.path;
  return (path: string, isLink = false): string | undefined => {
    const held = lineage(path, isWithin(path, top) ? top : "/").findLast((above) => {
      const [parent = "", name = ""] = above.split("/").slice(-2);
      // Whoever made `.claude` the workspace meant its files to be edited.
      if (isWithin(state.path, above)) return false;
      if (special.has(above) || isHeldName(name, parent)) return true;
      if (name === "HEAD") return [...BARE_SETTINGS].some((sibling) => statOf(join(above, "..", sibling)));
      return BARE_SETTINGS.has(name.toLowerCase()) && exists(join(above, "../HEAD"));
    });
    if (held || !isLink) return held;
    const leadsToHeld = [...special].some((kept) => isWithin(kept, path));
    return leadsToHeld || PARENTS.has(path.slice(path.lastIndexOf("/") + 1).toLowerCase()) ? path : undefined;
  };
}
