/** Finds the files that may be ours, without following a link out of the tree or opening anything but a file. */
import { type Dirent, readdirSync, realpathSync, statSync } from "node:fs";
import { dirname, join, normalize } from "node:path";
import ignore from "ignore";
import { isWithin } from "../../paths.ts";
import { asUnreadable, type Files, repositoryOf, requireInside, type Source } from "./files.ts";
import { Unreadable } from "./model.ts";
import { isOursByName, syntaxOf } from "./names.ts";

/** Other people's code, and git's own. */
const PASSED_OVER = new Set([".git", ".hg", "node_modules", "site-packages", ".venv", "__pycache__", ".terraform"]);

function isLinkToDirectory(entry: Dirent, path: string): boolean {
  try {
    return entry.isSymbolicLink() && statSync(path).isDirectory();
  } catch {
    return false;
  }
}

function walk(top: string, tree: string, excluded: (path: string) => boolean, files: Files): Source[] {
  const found: Source[] = [];
  const admit = (entry: Dirent, path: string) => {
    try {
      if (!entry.isFile()) {
        requireInside(path, tree);
        if (!statSync(path).isFile()) throw new Unreadable("it is not a regular file");
      }
      found.push({ path, tree, named: false });
    } catch (error) {
      if (isOursByName(path)) files.refuse(path, error);
      else if (syntaxOf(path) !== "unknown") files.note(path, "skipped", asUnreadable(error).message);
    }
  };
  // The list grows as it is read, so shallow files come first.
  const directories = [""];
  for (const directory of directories) {
    const entries = files.attempt(join(top, directory), () =>
      readdirSync(join(top, directory), { withFileTypes: true }),
    );
    for (const entry of entries?.sort((one, other) => (one.name < other.name ? -1 : 1)) ?? []) {
      const below = join(directory, entry.name);
      const path = join(top, below);
      if (entry.isDirectory() || isLinkToDirectory(entry, path)) {
        if (PASSED_OVER.has(entry.name) || excluded(`${below}/`)) continue;
        if (entry.isDirectory()) directories.push(below);
        else if (!isWithin(realpathSync.native(path), realpathSync.native(top)))
          files.note(path, "skipped", "it is a link to a directory elsewhere. To audit that, name it");
      } else if (syntaxOf(below) && !excluded(below)) admit(entry, path);
    }
  }
  return found;
}

export const isStream = (path: string) => /^(-|\/dev\/stdin|\/(dev|proc\/self)\/fd\/\d+)$/.test(path);

/** `exclude` is in the syntax of .gitignore, and applies below each directory. */
export function findSources(paths: string[], exclude: string[], files: Files): Source[] {
  const patterns = ignore({ ignorecase: false, allowRelativePaths: true }).add(exclude);
  const excluded = (path: string) => exclude.length > 0 && patterns.ignores(path);
  const sources = new Map<string, Source>();
  const here = process.cwd();
  for (const path of paths.map(normalize)) {
    const found = files.attempt(path, (): Source[] => {
      if (isStream(path)) return [{ path, tree: here, named: true }];
      const real = realpathSync.native(path);
      if (statSync(real).isDirectory()) return walk(path, repositoryOf(real) ?? real, excluded, files);
      // Outside a repository, a file may still name its neighbours, as a dev container does ../compose.yaml.
      const tree = repositoryOf(dirname(real)) ?? dirname(dirname(real));
      return [{ path, tree: isWithin(tree, here) ? here : tree, named: true }];
    });
    for (const source of found ?? []) if (source.named || !sources.has(source.path)) sources.set(source.path, source);
  }
  return [...sources.values()];
}
