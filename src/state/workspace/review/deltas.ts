/** Where the sandbox's view differs from the baseline. */
import type { Baseline } from "../baseline.ts";
import { type Contents, hostVersion, modeAfter } from "../contents.ts";
import { breathe, statOf } from "../files.ts";
import { byPath } from "../lineage.ts";
import type { Delta, State, Version } from "../state.ts";
import { readView } from "./layer.ts";

/** One process's hold on a run's workspace, for as long as it has the lock. */
export interface Session {
  directory: string;
  state: State;
  contents: Contents;
  baseline: Baseline;
}

async function differs({ contents }: Session, path: string, known: Version, next: Version): Promise<boolean> {
  const base = known.type === "lost" ? hostVersion(path, statOf(path)) : known;
  if (base.type === "file" && next.type === "file") {
    if (modeAfter(base.mode, base.mode, next.mode) !== (base.mode & 0o777)) return true;
  }
  return !(await contents.same(base, next));
}

export async function findDeltas(session: Session, wanted = (_path: string) => true): Promise<Delta[]> {
  const { directory, state, baseline } = session;
  const view = state.ended ? undefined : await readView(directory, state, baseline);
  const deltas: Delta[] = [];
  for (const [path, next] of view?.versions ?? Object.entries(state.ended ?? {})) {
    if (!wanted(path)) continue;
    await breathe();
    const base = await baseline.of(path);
    if (view && !(await differs(session, path, base, next))) continue;
    deltas.push(view?.inUse.has(path) ? { path, base, next, inUse: true } : { path, base, next });
  }
  return deltas.sort(byPath);
}
