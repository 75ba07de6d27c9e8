/** Writes what a sandbox changed over an image as a layer's archive. The sandbox has stopped, and chose every name. */
import * as fs from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { type Header, pack } from "tar-stream";
import { readInRoot, resolveInRoot } from "../../in-root.ts";
import { scanLayer } from "../workspace/helper.ts";
import { imageError } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import { OPAQUE, WHITEOUT } from "./unpack.ts";

/** Longer than any mark, so that one which spans two chunks is seen. */
const OVERLAP = 256;

export interface Changes {
  /** The overlay's layers: the workload's own, the run's, and the image's root. */
  upper: string;
  run: string;
  image: string;
  /** What no saved file may hold, by its description. */
  forbidden: Record<string, RegExp>;
}

type Entry = Partial<Header> & { name: string; source?: string; content?: Buffer };

const unsaveable = (path: string, reason: string) =>
  imageError(`${path} cannot be saved in an image: ${reason}`, "Have the build's command remove it at its end.");

/** A file of the run's that the workload added to is saved without the run's part, which stood for the image's own. */
function withoutRunPart({ upper, run, image }: Changes, path: string): Buffer | undefined {
  const supplied = resolveInRoot(run, path) === path ? readInRoot(run, path) : undefined;
  const content = supplied?.length ? readInRoot(upper, path) : undefined;
  if (!supplied || !content?.includes(supplied)) return undefined;
  const at = content.indexOf(supplied);
  const before = at > 0 ? content.subarray(0, at) : (readInRoot(image, path) ?? Buffer.alloc(0));
  const rest = Buffer.concat([before, content.subarray(at + supplied.length)]);
  return Buffer.from(rest.toString("latin1").replaceAll(supplied.toString("latin1"), ""), "latin1");
}

function entryOf(name: string, source: string): Entry | undefined {
  const status = fs.lstatSync(source);
  const common = { name, mode: status.mode & 0o1777, mtime: status.mtime };
  if (status.isSymbolicLink()) return { ...common, type: "symlink", linkname: fs.readlinkSync(source) };
  if (status.isDirectory()) return { ...common, type: "directory" };
  return status.isFile() ? { ...common, type: "file", size: status.size, source } : undefined;
}

function* entriesOf(changes: Changes, scan: Awaited<ReturnType<typeof scanLayer>>): Generator<Entry> {
  const directories = [""];
  const linked = new Map<bigint, string>();
  for (const { kind, depth, name } of scan) {
    const parent = directories[depth];
    const path = `${parent}/${name}`;
    if (name.startsWith(WHITEOUT)) throw unsaveable(path, "its name is a whiteout's");
    if (/\p{Surrogate}/u.test(name)) throw unsaveable(path, "its name is not UTF-8");
    if (kind === "w") yield { name: `${parent}/${WHITEOUT}${name}` };
    const source = changes.upper + path;
    const entry = entryOf(path, source);
    if (!entry) continue;
    if (kind === "s")
      throw unsaveable(path, `it is over ${LIMITS.pathBytes} bytes long or ${LIMITS.depth} levels deep`);
    // The workload may have closed it to its owner.
    if (kind !== "l") fs.chmodSync(source, 0o700);
    if (entry.type === "directory") directories[depth + 1] = path;
    yield* kind === "f" ? fileEntries(changes, entry, linked) : [entry];
    if (kind === "o") yield { name: `${path}/${OPAQUE}` };
  }
}

/** `linked` has the first name of each file that has several. */
function fileEntries(changes: Changes, entry: Entry, linked: Map<bigint, string>): Entry[] {
  const content = withoutRunPart(changes, entry.name);
  if (content) return content.length > 0 ? [{ ...entry, source: undefined, content, size: content.length }] : [];
  const { ino, nlink } = fs.lstatSync(changes.upper + entry.name, { bigint: true });
  const first = linked.get(ino);
  if (first) return [{ name: entry.name, type: "link", linkname: first.slice(1) }];
  if (nlink > 1) linked.set(ino, entry.name);
  return [entry];
}

function requireClean(path: string, text: string, forbidden: Changes["forbidden"]): void {
  for (const [what, mark] of Object.entries(forbidden)) if (mark.test(text)) throw unsaveable(path, `it holds ${what}`);
}

async function* checked({ name, source, content }: Entry, forbidden: Changes["forbidden"]): AsyncGenerator<Buffer> {
  let tail = "";
  for await (const chunk of source ? fs.createReadStream(source) : content ? [content] : []) {
    tail = tail.slice(-OVERLAP) + chunk.toString("latin1");
    requireClean(name, tail, forbidden);
    yield chunk;
  }
}

/** Gives the archive's path, in `work`. */
export async function packChanges(changes: Changes, privileged: boolean, work: string): Promise<string> {
  const scan = await scanLayer(changes.upper, privileged ? "trusted" : "user");
  const file = join(work, "layer.tar");
  const archive = pack();
  const fill = async () => {
    for (const entry of entriesOf(changes, scan)) {
      requireClean(entry.name, `${entry.name}\0${entry.linkname}`, changes.forbidden);
      const { name, type, mode, mtime = new Date(0), size, linkname } = entry;
      const header = { name: name.slice(1), type, mode, mtime, size, linkname };
      if (size) await pipeline(checked(entry, changes.forbidden), archive.entry(header) as unknown as fs.WriteStream);
      else
        await new Promise<void>((done, fail) => archive.entry(header, "", (error) => (error ? fail(error) : done())));
    }
    archive.finalize();
  };
  const written = pipeline(archive as AsyncIterable<Uint8Array>, fs.createWriteStream(file));
  await Promise.all([fill(), written]).finally(() => archive.destroy());
  return file;
}
