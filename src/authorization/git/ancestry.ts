/**
 * Tells a fast-forward from a forced push, which the commands do not. The pack (gitformat-pack(5)) holds the new commits,
 * and an id is the hash of a commit that names its parents. So a chain from the new id to the old one is proof, whatever
 * a server makes of the pack.
 */
import { createHash } from "node:crypto";
import { inflateSync } from "node:zlib";
import { applyDelta } from "./delta.ts";
import type { RefUpdate } from "./request.ts";

const PACK_HEADER = 12;
const [COMMIT, OFFSET_DELTA, ID_DELTA] = [1, 6, 7];
/** In bytes unpacked. Each attempt at an object and each step of a search counts as some, too. */
const BUDGET = 32 * 1024 * 1024;
const COST = { attempt: 2048, step: 64 };
const PARENTS = /^tree [\da-f]+\n((?:parent [\da-f]+\n)*)/;

const CUT_SHORT = ["Z_BUF_ERROR", "ERR_OUT_OF_RANGE", "ERR_BUFFER_OUT_OF_BOUNDS"];

export class Ancestry {
  /** The updates that have not been shown to keep the old commit. */
  readonly unproven: Set<RefUpdate>;
  readonly #idBytes: number;
  /** By id, and by place in the pack. */
  readonly #commits = new Map<string | number, Buffer>();
  readonly #parents = new Map<string, string[]>();
  #at = PACK_HEADER;
  #objects = 0;
  #budget = BUDGET;

  constructor(updates: RefUpdate[]) {
    this.unproven = new Set(updates);
    this.#idBytes = (updates[0]?.to.length ?? 0) / 2;
  }

  /** Takes all of the pack so far. True once more of it would show nothing more. */
  read(pack: Buffer): boolean {
    if (this.unproven.size === 0) return true;
    if (pack.length < PACK_HEADER) return false;
    const known = this.#parents.size;
    let isOver = true;
    try {
      for (; this.#objects < pack.readUInt32BE(8); this.#objects++) this.#readObject(pack);
    } catch (error) {
      isOver = !CUT_SHORT.includes(String((error as NodeJS.ErrnoException).code));
    }
    if (this.#parents.size > known) this.#search();
    return isOver || this.unproven.size === 0;
  }

  #spend(cost: number): void {
    // Half is kept for the search.
    if (!(cost <= this.#budget - BUDGET / 2)) throw new Error("the pack is too costly to read");
    this.#budget -= cost;
  }

  #readObject(pack: Buffer): void {
    let at = this.#at;
    let byte = pack.readUInt8(at++);
    const type = (byte >> 4) & 7;
    let size = byte & 15;
    for (let unit = 16; byte & 128; unit *= 128) {
      byte = pack.readUInt8(at++);
      size += (byte & 127) * unit;
      this.#spend(COST.step);
    }
    let base: string | number | undefined;
    if (type === ID_DELTA) {
      base = pack.toString("hex", at, at + this.#idBytes);
      at += this.#idBytes;
    } else if (type === OFFSET_DELTA) {
      let distance = -1;
      do {
        byte = pack.readUInt8(at++);
        distance = (distance + 1) * 128 + (byte & 127);
        this.#spend(COST.step);
      } while (byte & 128);
      base = this.#at - distance;
    }
    this.#spend(COST.attempt + size);
    // With `info`, the result has another type than is declared.
    const { buffer, engine } = inflateSync(pack.subarray(at), { info: true, maxOutputLength: size + 1 }) as unknown as {
      buffer: Buffer;
      engine: { bytesWritten: number };
    };
    const source = base === undefined ? undefined : this.#commits.get(base);
    if (source) this.#addCommit(applyDelta(source, buffer, (length) => this.#spend(length)));
    else if (type === COMMIT) this.#addCommit(buffer);
    this.#at = at + engine.bytesWritten;
  }

  #addCommit(content: Buffer): void {
    const hash = createHash(this.#idBytes === 20 ? "sha1" : "sha256");
    const id = hash.update(`commit ${content.length}\0`).update(content).digest("hex");
    this.#commits.set(id, content).set(this.#at, content);
    this.#parents.set(id, PARENTS.exec(content.toString("latin1"))?.[1]?.match(/(?<= )[\da-f]+/g) ?? []);
  }

  #search(): void {
    for (const update of this.unproven) {
      const reached = new Set([update.to.toLowerCase()]);
      for (const id of reached) {
        const parents = this.#parents.get(id) ?? [];
        this.#budget -= COST.step * (1 + parents.length);
        if (this.#budget < 0) return;
        for (const parent of parents) reached.add(parent);
      }
      if (reached.has(update.from.toLowerCase())) this.unproven.delete(update);
    }
  }
}
