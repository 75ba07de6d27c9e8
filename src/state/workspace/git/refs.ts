/** Refs by their values. Either side may pack them at any time, so their files say nothing about what changed. */
import { join } from "node:path";
import { decode, encode } from "../../../bytes.ts";
import type { Plan } from "../apply/plan.ts";
import { namesIn, readSmall, statOf } from "../files.ts";
import type { Session } from "../review/deltas.ts";
import type { Delta, Version } from "../state.ts";

const PACKED_LIMIT = 256 << 20;
const UNKNOWN = "unknown";
const VALUE = /^([0-9a-f]{40}|[0-9a-f]{64}|ref: refs\/[^\s]+)$/;
/** git-check-ref-format(1). A name from `packed-refs` becomes a path. */
const BAD_NAME = /[\p{Cc} ~^:?*[\\]|\.\.|\/\.|\/\/|\.lock(\/|$)|[/.]$|[^/]{250}/u;

/** Undefined is a ref that does not exist. */
export interface RefChange {
  name: string;
  base: string | undefined;
  next: string | undefined;
}

export const isRefName = (name: string) => name === "HEAD" || (name.startsWith("refs/") && !BAD_NAME.test(name));
export const isRefValue = (value: string | undefined) => value === undefined || VALUE.test(value);

function parsePacked(data: Buffer | undefined): Map<string, string> {
  const lines = decode(data ?? Buffer.of()).matchAll(/^([0-9a-f]{40,64}) (refs\/.+)$/gm);
  return new Map([...lines].map(([, id = "", name = ""]) => [name, id]));
}

/** `deltas` has the loose refs and `packed-refs`, by their names in `directory`. */
export async function findRefChanges(session: Session, directory: string, deltas: Map<string, Delta>) {
  if (deltas.size === 0) return [];
  const { baseline, contents } = session;
  const packedPath = join(directory, "packed-refs");
  await baseline.pin(packedPath, await baseline.of(packedPath), true);
  const basePacked = await baseline.of(packedPath);
  const baseData = await contents.read(basePacked, PACKED_LIMIT);
  const before = parsePacked(baseData);
  const repacked = deltas.get("packed-refs");
  const after = repacked ? parsePacked(await contents.load(repacked.next, PACKED_LIMIT)) : before;
  const missing = baseData || basePacked.type === "absent" ? undefined : UNKNOWN;
  const valueIn = async (loose: Version, packed: string | undefined) => {
    if (loose.type === "absent" || loose.type === "directory") return packed;
    return (loose.type === "file" && (await contents.load(loose, 4096))?.toString().trim()) || UNKNOWN;
  };

  const names = new Set([...deltas.keys()].filter((name) => name !== "packed-refs"));
  for (const name of [...before.keys(), ...after.keys()]) if (before.get(name) !== after.get(name)) names.add(name);
  const changes: RefChange[] = [];
  for (const name of [...names].filter(isRefName).sort()) {
    const loose = deltas.get(name)?.base ?? (await baseline.of(join(directory, name)));
    const base = await valueIn(loose, before.get(name) ?? missing);
    const next = await valueIn(deltas.get(name)?.next ?? loose, after.get(name));
    if (base !== next) changes.push({ name, base, next });
  }
  return changes;
}

/** Every object that the host's refs name. */
export function hostTips(directory: string): string[] {
  const values = (path: string): string[] =>
    statOf(path)?.isDirectory()
      ? namesIn(path).flatMap((name) => values(join(path, name)))
      : [readSmall(path)?.toString().trim() ?? ""];
  const packed = parsePacked(readSmall(join(directory, "packed-refs"), PACKED_LIMIT));
  const all = [...packed.values(), ...values(join(directory, "refs")), ...values(join(directory, "HEAD"))];
  return all.filter((value) => /^[0-9a-f]{40,64}$/.test(value));
}

export function planRefs(plan: Plan, directory: string, changes: RefChange[]): void {
  if (changes.length === 0) return;
  const packedPath = join(directory, "packed-refs");
  plan.rely(packedPath);
  const packedData = readSmall(packedPath, PACKED_LIMIT);
  const packed = parsePacked(packedData);
  const unpacked = new Set<string>();
  for (const { name, base, next } of changes) {
    const path = join(directory, name);
    const isLoose = plan.rely(path)?.isFile();
    const host = isLoose ? readSmall(path)?.toString().trim() : packed.get(name);
    const content = next === undefined ? undefined : { data: encode(`${next}\n`) };
    if (host === next) continue;
    if (host !== base) {
      plan.conflict(path, "it moved on the host as well", content);
    } else if (content) {
      plan.put(path, content);
    } else {
      if (isLoose) plan.remove(path);
      if (packed.has(name)) unpacked.add(name);
    }
  }
  if (!packedData || unpacked.size === 0) return;
  const entry = /^[0-9a-f]+ (.+)\n(\^[0-9a-f]+\n)?/gm;
  const rest = decode(packedData).replace(entry, (lines, name) => (unpacked.has(name) ? "" : lines));
  plan.put(packedPath, { data: encode(rest) });
}
