/** What git ignores: by the host's rules, or by those that the sandbox wrote and that `apply` will bring along. */
import { basename, dirname, join, relative } from "node:path";
import ignore, { type Ignore } from "ignore";
import { decode } from "../../../bytes.ts";
import { readable, statOf } from "../files.ts";
import { type IndexEntry, readIndex } from "../git/index-file.ts";
import { hashOf, repositoryAt } from "../git/layout.ts";
import { lineage } from "../lineage.ts";
import type { Delta } from "../state.ts";
import type { Session } from "./deltas.ts";

const SANDBOX_RULES_LIMIT = 64 << 10;

/** Matching backtracks at each `**`, so a line with many could stall us. Without the line, a file only shows as a change. */
const isCheap = (line: string) => line.length < 1000 && (line.match(/\/\*{2,}(?=\/)/g)?.length ?? 0) <= 2;

/** The host's are no safer than the sandbox's: they may have been cloned, sent to a server, or applied. */
function rulesFrom(content: Buffer | undefined): string {
  const text = decode(content ?? Buffer.of()).replace(/^\uFEFF/, "");
  return text.split("\n").filter(isCheap).join("\n");
}

const hostRules = (path: string) => rulesFrom(readable(path));

/** Gives the topmost ignored path at or above a path. */
export type IgnoreRule = (path: string, isDirectory: boolean) => string | undefined;

function matcher(top: string, general: string, rulesIn: (directory: string) => string): IgnoreRule {
  const compile = (text: string) => (text ? ignore({ ignorecase: false, allowRelativePaths: true }).add(text) : null);
  const compiled = new Map<string, Ignore | null>();
  const verdicts = new Map<string, string | undefined>();
  const rulesOf = (directory: string) => {
    if (!compiled.has(directory)) {
      const own = rulesIn(directory);
      compiled.set(directory, compile(directory === top ? `${general}\n${own}` : own));
    }
    return compiled.get(directory);
  };
  const ignoredAt = (path: string, isDirectory: boolean): string | undefined => {
    if (path.length <= top.length) return undefined;
    const parent = dirname(path);
    if (!verdicts.has(parent)) verdicts.set(parent, ignoredAt(parent, true));
    if (verdicts.get(parent)) return verdicts.get(parent);
    for (const directory of [...lineage(parent, top), top]) {
      const verdict = rulesOf(directory)?.test(path.slice(directory.length + 1) + (isDirectory ? "/" : ""));
      if (verdict?.ignored) return path;
      if (verdict?.unignored) break;
    }
    return undefined;
  };
  return ignoredAt;
}

/** `staged` has the sandbox's index for each git directory in which that changed. */
export async function ignoreRule({ state, contents }: Session, deltas: Delta[], staged: Map<string, IndexEntry[]>) {
  const written = new Map<string, string>();
  for (const { path, next } of deltas) {
    if (basename(path) !== ".gitignore" || next.type !== "file") continue;
    written.set(dirname(path), rulesFrom(await contents.read(next, SANDBOX_RULES_LIMIT)));
  }

  const ruleFor = (top: string) => {
    const repository = repositoryAt(top);
    const files = repository ? [state.repository?.excludes, join(repository.common, "info/exclude")] : [];
    const general = files.map((file) => (file ? hostRules(file) : "")).join("\n");
    const host = (directory: string) => hostRules(join(directory, ".gitignore"));
    const before = matcher(top, general, host);
    const after = written.size
      ? matcher(top, general, (directory) => written.get(directory) ?? host(directory))
      : before;
    let tracked: Set<string> | undefined;
    const readTracked = (git: string) =>
      [...(readIndex(git, hashOf(git)) ?? []), ...(staged.get(git) ?? [])].map(({ name }) =>
        decode(Buffer.from(name, "latin1")),
      );
    return (path: string, isDirectory: boolean) => {
      const at = before(path, isDirectory) ?? after(path, isDirectory);
      if (!at) return undefined;
      tracked ??= new Set(readTracked(repository?.git ?? join(top, ".git")));
      return tracked.has(relative(top, path)) ? undefined : at;
    };
  };

  // A workspace that the repository above it ignores, or that lies in a home's repository, stands alone.
  const { repository } = state;
  const isMember = repository && (repository.encloses || state.roots.some((root) => root.path === repository.common));
  const rules = new Map([[state.path, ruleFor(isMember ? repository.top : state.path)]]);
  const nearest = (directory: string): ReturnType<typeof ruleFor> => {
    const rule =
      rules.get(directory) ?? (statOf(join(directory, ".git")) ? ruleFor(directory) : nearest(dirname(directory)));
    rules.set(directory, rule);
    return rule;
  };
  return (path: string, isDirectory: boolean) =>
    path === state.path ? undefined : nearest(dirname(path))(path, isDirectory);
}
