/** Writes what a sandbox changed over an image as a layer's archive. The sandbox has stopped, and chose every name. */
import * as fs from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { type Header, pack } from "tar-stream";
import { fields } from "../../bytes.ts";
import { readInRoot, resolveInRoot, statusOf } from "../../in-root.ts";
import { helper } from "../workspace/helper.ts";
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

/** The contents of a directory of the image that the workload renamed. */
function* moved(image: string, from: string, to: string): Generator<Entry> {
  if (resolveInRoot(image, from) !== from || !statusOf(image + from)?.isDirectory()) return;
  for (const name of fs.readdirSync(image + from)) {
    const entry = entryOf(`${to}/${name}`, `${image}${from}/${name}`);
    if (entry) yield entry;
    if (entry?.type === "directory") yield* moved(image, `${from}/${name}`, entry.name);
  }
}

/** Each entry's path, its kind as native/workspace/layer.c gives it, and the image's directory that shows in it. */
function* scanned(output: string[], followsRedirects: boolean) {
  const stack: { path: string; lower?: string }[] = [{ path: "", lower: "" }];
  for (let at = 0; at < output.length; at += 3) {
    const [header = "", name = "", text = ""] = output.slice(at, at + 3);
    const [kind, depth] = [header[0], Number(header.split(" ")[1])];
    const parent = stack[depth] ?? { path: "" };
    const path = `${parent.path}/${name}`;
    const origin = (followsRedirects && kind === "d" && text) || name;
    const relative = parent.lower === undefined ? undefined : `${parent.lower}/${origin}`;
    const lower = kind === "o" ? undefined : origin.startsWith("/") ? origin : relative;
    if (kind === "d" || kind === "o") stack[depth + 1] = { path, lower };
    yield { path, parent: parent.path, name, kind, lower };
  }
}

function* entriesOf(changes: Changes, output: string[], privileged: boolean): Generator<Entry> {
  const found = [...scanned(output, privileged)];
  const own = new Set(found.map(({ path }) => path));
  const linked = new Map<number, string>();
  for (const { path, parent, name, kind, lower } of found) {
    if (name.startsWith(WHITEOUT)) throw unsaveable(path, "its name is a whiteout's");
    if (/\p{Surrogate}/u.test(name)) throw unsaveable(path, "its name is not UTF-8");
    const source = changes.upper + path;
    const { mode, nlink, ino } = fs.lstatSync(source);
    const entry = kind === "w" ? { name: `${parent}/${WHITEOUT}${name}` } : entryOf(path, source);
    if (!entry) continue;
    if (kind === "s")
      throw unsaveable(path, `it is over ${LIMITS.pathBytes} bytes long or ${LIMITS.depth} levels deep`);
    // The workload may have closed it to its owner.
    if (kind !== "w" && kind !== "l") fs.chmodSync(source, (mode & 0o777) | 0o500);
    const content = kind === "f" ? withoutRunPart(changes, path) : undefined;
    const first = kind === "f" && !content && nlink > 1 ? linked.get(ino) : undefined;
    if (first) yield { name: path, type: "link", linkname: first.slice(1) };
    else if (!content) yield entry;
    else if (content.length > 0) yield { ...entry, source: undefined, content, size: content.length };
    if (kind === "f" && !content && nlink > 1 && !first) linked.set(ino, path);
    if (entry.type !== "directory" || lower === path) continue;
    yield { name: `${path}/${OPAQUE}` };
    if (lower === undefined) continue;
    const isShadowed = (shown: string) => own.has(`${path}/${shown.slice(path.length + 1).split("/")[0]}`);
    for (const shown of moved(changes.image, lower, path)) if (!isShadowed(shown.name)) yield shown;
  }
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
  const scan = ["scan", changes.upper, privileged ? "trusted" : "user"];
  const output = fields(await helper("read what the build changed", scan));
  const file = join(work, "layer.tar");
  const archive = pack();
  const fill = async () => {
    for (const entry of entriesOf(changes, output, privileged)) {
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
