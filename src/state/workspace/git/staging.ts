/** The index by what it stages. Git rewrites the file whenever it looks at the working tree, on either side. */
import { join } from "node:path";
import type { Plan } from "../apply/plan.ts";
import { readSmall } from "../files.ts";
import type { Session } from "../review/deltas.ts";
import type { Delta } from "../state.ts";
import {
  formatIndex,
  INDEX_LIMIT,
  INTENT_TO_ADD,
  type IndexEntry,
  inIndexOrder,
  modeOf,
  parseIndex,
  readIndex,
  stageOf,
} from "./index-file.ts";
import { hashOf } from "./layout.ts";

const BAD_NAME = /(^|\/)(\.|\.\.|\.git)(\/|$)|^\/|\/\/|^$/i;

type Staged = Map<string, IndexEntry[]>;

export interface IndexChange {
  base: Staged;
  next: Staged;
  names: string[];
}

function byName(entries: IndexEntry[]): Staged {
  const staged: Staged = new Map();
  for (const entry of entries) {
    staged.set(entry.name, [
      ...(staged.get(entry.name) ?? []).filter((other) => stageOf(other) !== stageOf(entry)),
      entry,
    ]);
  }
  return staged;
}

const meaning = (entries: IndexEntry[] = []) =>
  entries.map((entry) => [stageOf(entry), modeOf(entry), entry.id, entry.extended & INTENT_TO_ADD]).join();

/** Undefined if the sandbox's index is not one that git would have written. */
export async function findIndexChange(session: Session, directory: string, delta: Delta, siblings: Map<string, Delta>) {
  const written = new Map<string, Buffer | undefined>();
  for (const [name, { next }] of siblings) {
    if (name.startsWith("sharedindex.")) written.set(name, await session.contents.read(next, INDEX_LIMIT));
  }
  const shared = (name: string) => written.get(name) ?? readSmall(join(directory, name), INDEX_LIMIT);
  const parse = (data: Buffer | undefined) => data && parseIndex(data, hashOf(directory), shared);
  const entries = parse(await session.contents.load(delta.next, INDEX_LIMIT));
  if (!entries || entries.some(({ name }) => BAD_NAME.test(name))) return undefined;
  // With no base, whatever the two sides disagree on is a conflict.
  const base = byName(parse(await session.contents.read(delta.base, INDEX_LIMIT)) ?? []);
  const next = byName(entries);
  const names = [...new Set([...base.keys(), ...next.keys()])];
  return { base, next, names: names.filter((name) => meaning(base.get(name)) !== meaning(next.get(name))) };
}

/** No stat data or flag comes along: either could make the host's git overlook a changed file. */
function distrusted(entry: IndexEntry): IndexEntry {
  const stat = Buffer.alloc(entry.stat.length);
  stat.writeUInt32BE(modeOf(entry), 24);
  return { ...entry, stat, flags: stageOf(entry) << 12, extended: entry.extended & INTENT_TO_ADD };
}

export function planIndex(plan: Plan, directory: string, { base, next, names }: IndexChange): void {
  const path = join(directory, "index");
  const status = plan.rely(path);
  const hash = hashOf(directory);
  const entries = status ? readIndex(directory, hash) : [];
  if (!entries) {
    plan.conflict(path, "the host's cannot be read");
    return;
  }
  const host = byName(entries);
  let changed = false;
  for (const name of names) {
    const current = meaning(host.get(name));
    if (current === meaning(next.get(name))) continue;
    if (current === meaning(base.get(name))) {
      host.set(name, next.get(name)?.map(distrusted) ?? []);
      changed = true;
    } else {
      plan.conflict(path, `both sides staged ${Buffer.from(name, "latin1")}`);
    }
  }
  if (!changed) return;
  // Git rechecks files that are as new as the index. A later time would vouch for them.
  const time = status && Math.floor(Number(status.mtimeMs) / 1000);
  plan.put(path, { data: formatIndex([...host.values()].flat().sort(inIndexOrder), hash), time });
}
