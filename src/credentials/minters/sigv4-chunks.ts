import { createHash } from "node:crypto";
import { Transform } from "node:stream";
import { CofferdamError } from "../../errors.ts";

/** A chunk's signature comes before its data, so a whole chunk is held. SDKs send 64 KiB to 1 MiB. */
export const MAX_CHUNK = 8 * 1024 * 1024;
const MAX_TAIL = 4096;
const CHUNK_HEAD = /^([\da-f]{1,8});chunk-signature=[\da-f]{64}\r\n/i;
const LONGEST_HEAD = 8 + ";chunk-signature=".length + 64 + 2;
const TRAILER_SIGNATURE = /(?<=x-amz-trailer-signature:\s*)[\da-f]{64}/i;

/** Gives the next signature of the chain that starts at the request's own. */
type SignNext = (algorithm: string, hashes: string[]) => Promise<string>;

const sha256 = (data: Buffer | string) => createHash("sha256").update(data).digest("hex");
const malformed = (what: string) => new CofferdamError("credential", `cannot sign this aws-chunked body: ${what}`);

/** Signs an `aws-chunked` body anew. Only the signatures change, so its length stays the same. */
export function resignChunks(signNext: SignNext): Transform {
  let held = Buffer.alloc(0);
  /** The chunk being filled, with the line end that follows its data. */
  let chunk: { size: string; data: Buffer; filled: number } | undefined;
  let ended = false;

  const signedHead = async (size: string, data: Buffer | string) =>
    `${size};chunk-signature=${await signNext("AWS4-HMAC-SHA256-PAYLOAD", [sha256(""), sha256(data)])}\r\n`;

  async function take(output: Transform, input: Buffer): Promise<void> {
    held = Buffer.concat([held, input]);
    while (!ended) {
      if (!chunk) {
        const [head, size] = CHUNK_HEAD.exec(held.toString("latin1", 0, LONGEST_HEAD)) ?? [];
        if (!head || !size) {
          if (held.length >= LONGEST_HEAD) throw malformed("a chunk has no size and signature");
          return;
        }
        held = held.subarray(head.length);
        const length = Number.parseInt(size, 16);
        if (length > MAX_CHUNK) throw malformed(`a chunk is over ${MAX_CHUNK / 2 ** 20} MiB`);
        if (length === 0) {
          ended = true;
          output.push(await signedHead(size, ""));
          break;
        }
        chunk = { size, data: Buffer.allocUnsafe(length + 2), filled: 0 };
      }
      const copied = held.copy(chunk.data, chunk.filled);
      chunk.filled += copied;
      held = held.subarray(copied);
      if (chunk.filled < chunk.data.length) return;
      if (chunk.data.subarray(-2).toString() !== "\r\n") throw malformed("a chunk is longer than it says");
      output.push(await signedHead(chunk.size, chunk.data.subarray(0, -2)));
      output.push(chunk.data);
      chunk = undefined;
    }
    if (held.length > MAX_TAIL) throw malformed("its trailer is too long");
  }

  async function finish(): Promise<Buffer> {
    if (!ended) throw malformed("it ends before its last chunk");
    const tail = held.toString("latin1");
    if (!TRAILER_SIGNATURE.test(tail)) return held;
    const fields = tail.split(/\r?\n/).filter((line) => line && !TRAILER_SIGNATURE.test(line));
    const signature = await signNext("AWS4-HMAC-SHA256-TRAILER", [sha256(fields.map((it) => `${it}\n`).join(""))]);
    return Buffer.from(tail.replace(TRAILER_SIGNATURE, signature), "latin1");
  }

  return new Transform({
    transform(input, _, done) {
      take(this, input).then(() => done(), done);
    },
    flush(done) {
      finish().then((tail) => done(null, tail), done);
    },
  });
}
