/** Turns a server's account of a run's changes into an upper layer, as if a sandbox here had written it. */
import { once } from "node:events";
import {
  closeSync,
  existsSync,
  linkSync,
  mkdirSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:net";
import { join, relative } from "node:path";
import { encode } from "../bytes.ts";
import { isWithin } from "../paths.ts";
import { at } from "../state/workspace/files.ts";
import { removeTree } from "../state/workspace/helper.ts";
import { readState, upperOf, writeState } from "../state/workspace/state.ts";
import { type Framed, malformed } from "./wire/frames.ts";
import { isPlainPath, receiveTree } from "./wire/tree.ts";

/** So that the request stays within its limit. Other files are sent again. */
const MOST_KNOWN = 100_000;

export type Fetch = (request: { known: string[]; also: string[] }) => Promise<AsyncIterable<Framed>>;

/** Stands for what could not travel, which `apply` then lists as unsupported. Node can make no other special file. */
async function makeSocket(directory: string, place: string): Promise<void> {
  const fd = openSync(directory, "r");
  const name = `/proc/self/fd/${fd}/special`;
  rmSync(name, { force: true });
  const server = createServer((socket) => socket.destroy()).listen(name);
  try {
    await once(server, "listening");
    linkSync(name, encode(place));
  } finally {
    server.close();
    closeSync(fd);
  }
}

/** Gives whether the run has ended, so that this is all. The caller holds the directory's lock. */
export async function replaceLayer(directory: string, budget: number, fetch: Fetch): Promise<boolean> {
  const state = readState(directory);
  const [upper, next, old] = [upperOf(directory, 0), join(directory, "incoming"), join(directory, "outgoing")];
  const record = join(directory, "stamps.json");
  const had = new Map<string, string>(existsSync(record) ? JSON.parse(readFileSync(record, "utf8")) : []);
  // To the server, a file that was applied and then changed back is unchanged. Here it is a change.
  const also = [...new Set([...state.applied, ...Object.keys(state.bases)])]
    .filter((path) => path !== state.path && isWithin(path, state.path) && !state.hidden.includes(path))
    .map((path) => relative(state.path, path));
  const frames = await fetch({ known: [...had.values()].slice(0, MOST_KNOWN), also });

  for (const left of [next, old]) if (existsSync(left)) await removeTree(left);
  mkdirSync(next, 0o700);
  const stamps = new Map<string, string>();
  const deleted: string[] = [];
  const { final = false, replaced = [] } = await receiveTree(frames, next, budget, ({ path, kind, stamp }, place) => {
    if (stamp && (kind === "file" || kind === "same")) stamps.set(path, stamp);
    if (kind === "absent") deleted.push(join(state.path, path));
    if (kind === "special") return makeSocket(directory, place);
    if (kind !== "same") return;
    if (stamp === undefined || had.get(path) !== stamp)
      throw malformed("a file that was never sent is called the same");
    return at(`${upper}/${path}`, (source) => linkSync(source, encode(place)));
  });

  const anew = replaced.filter(isPlainPath).map((path) => join(state.path, path));
  writeState(directory, { ...state, deleted, replaced: [...new Set([...state.replaced, ...anew])] });
  rmSync(record, { force: true });
  if (existsSync(upper)) renameSync(upper, old);
  renameSync(next, upper);
  writeFileSync(`${record}.new`, JSON.stringify([...stamps]), { mode: 0o600 });
  renameSync(`${record}.new`, record);
  if (existsSync(old)) await removeTree(old);
  return final;
}
