/** `/files`: downloads and uploads, streamed at the pace of the slower side. */

import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import { Busboy } from "@fastify/busboy";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context } from "hono";
import { CofferdamError, messageOf } from "../../../errors.ts";
import { parseWith } from "../../../policy/problems.ts";
import type { Env } from "../../app.ts";
import { ServerError } from "../../errors.ts";
import { bodyPieces } from "../../http/body.ts";
import { json } from "../../http/reply.ts";
import type { Call } from "../rpc.ts";
import { begin, entriesOf, pathSchema, resolvePath } from "./helper.ts";

const MOST_FILES = 10_000;
const METADATA = "x-metadata-";
const MOST_METADATA = 4096;

const pathOf = (call: Call, path: string) =>
  resolvePath(
    call,
    parseWith(pathSchema, path, () => "path"),
  );

export async function download(c: Context<Env>, call: Call): Promise<Response> {
  const path = pathOf(call, c.req.query("path") ?? "");
  const { outgoing } = c.env;
  const reading = begin(call, ["read", path]);
  const chunks: AsyncIterableIterator<Buffer> = reading.stdout[Symbol.asyncIterator]();
  const first = await chunks.next();
  if (first.done) await reading.finish();
  const name = [...Buffer.from(path.slice(path.lastIndexOf("/") + 1))].map((byte) => {
    const character = String.fromCharCode(byte);
    return /[\w.-]/.test(character) ? character : `%${byte.toString(16).padStart(2, "0")}`;
  });
  // A signed URL can be opened in a browser, where the file must not become a page of this origin.
  const headers = {
    "content-type": "application/octet-stream",
    "content-disposition": `attachment; filename*=UTF-8''${name.join("")}`,
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
  };
  if (first.done || c.req.method === "HEAD") return new Response("", { headers });
  outgoing.writeHead(200, headers);
  // A failure from here on breaks the connection, so that part of a file cannot pass for all of it.
  await pipeline(async function* () {
    yield first.value;
    yield* chunks;
    await reading.finish();
  }, outgoing).catch(() => reading.stop());
  return RESPONSE_ALREADY_SENT;
}

function metadataOf(c: Context<Env>): string[] {
  const words = Object.entries(c.req.header())
    .filter(([name]) => name.startsWith(METADATA) && name !== METADATA)
    .flatMap(([name, value]) => [name.slice(METADATA.length), value]);
  if (words.join("").length <= MOST_METADATA) return words;
  throw new ServerError(400, "a file's metadata can be at most 4KiB");
}

async function store(call: Call, path: string, metadata: string[], content: AsyncIterable<Buffer>) {
  const writing = begin(call, ["write", path, ...metadata]);
  // A failed pipeline ends the helper's input, which it must not live to take for the end of the file.
  async function* orStop() {
    try {
      yield* content;
    } catch (error) {
      writing.kill("SIGKILL");
      throw error;
    }
  }
  const [[entry]] = await Promise.all([entriesOf(call, writing), pipeline(orStop, writing.stdin)]).catch((error) => {
    writing.stop();
    throw error;
  });
  return { name: path.slice(path.lastIndexOf("/") + 1), type: "file", path, metadata: entry?.metadata };
}

async function* bounded(pieces: AsyncIterable<Buffer>, limit: number): AsyncGenerator<Buffer> {
  let size = 0;
  for await (const piece of pieces) {
    size += piece.length;
    if (size > limit) throw new ServerError(507, "the upload is larger than the sandbox's disk");
    yield piece;
  }
}

function contentOf(c: Context<Env>, limit: number): AsyncIterable<Buffer> {
  if (Number(c.req.header("content-length")) > limit)
    throw new ServerError(507, "the upload is larger than the sandbox's disk");
  const body = Readable.from(bodyPieces(c, Infinity), { objectMode: false });
  const encoding = c.req.header("content-encoding")?.toLowerCase() ?? "identity";
  if (encoding === "identity") return bounded(body, limit);
  if (encoding !== "gzip") throw new ServerError(415, "an upload can be compressed with gzip alone");
  const plain = createGunzip();
  pipeline(body, plain).catch(() => {});
  return bounded(plain, limit);
}

/** The parser is given more only when the files that it has found so far have been taken, so memory stays bounded. */
async function storeParts(
  type: string,
  content: AsyncIterable<Buffer>,
  save: (name: string, part: Readable) => Promise<object>,
) {
  const parser = new Busboy({ headers: { "content-type": type }, preservePath: true, limits: { fields: 0 } });
  const saved: Promise<object>[] = [];
  let current: Readable | undefined;
  const failed = new Promise<never>((_, reject) => {
    parser.on("error", reject).on("file", (field, part, name) => {
      part.on("error", reject);
      if (field !== "file") return void part.resume();
      if (saved.length >= MOST_FILES)
        return reject(new ServerError(413, `an upload holds at most ${MOST_FILES} files`));
      current = part;
      // Browsers and the package write these three so.
      const path = (name ?? "").replace(/%(22|0A|0D)/g, decodeURIComponent);
      const next = Promise.resolve(saved.at(-1)).then(() => save(path, part));
      next.catch(reject);
      saved.push(next);
    });
  });
  const finished = new Promise((resolve) => parser.once("finish", resolve));
  const feed = async () => {
    for await (const piece of content) {
      await new Promise((resolve) => parser.write(piece, resolve));
      await saved.at(-2);
    }
    parser.end();
    await finished;
    return Promise.all(saved);
  };
  return Promise.race([feed(), failed]).finally(() => current?.destroy());
}

export async function upload(c: Context<Env>, call: Call): Promise<Response> {
  const [type = "", given, metadata] = [c.req.header("content-type"), c.req.query("path"), metadataOf(c)];
  let count = 0;
  const save = async (name: string, content: AsyncIterable<Buffer>) => {
    // Each would replace the one before.
    if (given && count++ > 0) throw new ServerError(400, "an upload to one path takes one file");
    if (!given && !name) throw new ServerError(400, "the upload names no path");
    return store(call, pathOf(call, given || name), metadata, content);
  };
  try {
    const content = contentOf(c, call.hosted.limits.disk);
    const isForm = /^multipart\/form-data\b/i.test(type);
    const files = isForm ? await storeParts(type, content, save) : [await save("", content)];
    if (files.length === 0) throw new ServerError(400, 'the form has no file in a field named "file"');
    return json(c, files);
  } catch (error) {
    if (error instanceof ServerError || error instanceof CofferdamError) throw error;
    throw new ServerError(400, `the upload is malformed: ${messageOf(error)}`);
  }
}
