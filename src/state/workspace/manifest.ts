/** Reads what the walk recorded. native/workspace/{walk,early}.c write both files, in this machine's byte order. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { encode } from "../../bytes.ts";
import { ifPresent } from "./files.ts";

const ENTRY_SIZE = 16;
const RECORD_SIZE = 32;

function keyOf(path: string): [number, number] {
  let [a, b] = [0x811c9dc5, 0];
  for (const byte of encode(path)) {
    a = Math.imul(a ^ byte, 0x01000193);
    b = Math.imul(b + byte, 0x9e3779b1);
    b ^= b >>> 15;
  }
  return [a >>> 0, b >>> 0];
}

/** A file as the early copy found it, still unchanged. */
export interface EarlyRecord {
  changed: bigint;
  size: number;
  mode: number;
  content?: Buffer;
}

export class Manifest {
  readonly #directory: string;
  readonly #table: Buffer;
  #early: Map<string, EarlyRecord> | undefined;

  constructor(directory: string) {
    this.#directory = directory;
    this.#table = readFileSync(join(directory, "manifest"));
  }

  /** Undefined if the path did not exist at the start. */
  find(path: string): { parentInode: number; mode: number } | undefined {
    const table = this.#table;
    const [a, b] = keyOf(path);
    const buckets = table.readUInt32LE(0);
    const offsetOf = (bucket: number) => (buckets + 2) * 4 + table.readUInt32LE(4 + bucket * 4) * ENTRY_SIZE;
    for (let at = offsetOf(b % buckets), end = offsetOf((b % buckets) + 1); at < end; at += ENTRY_SIZE) {
      if (table.readUInt32LE(at) !== a || table.readUInt32LE(at + 4) !== b) continue;
      return { parentInode: table.readUInt32LE(at + 8), mode: table.readUInt32LE(at + 12) };
    }
    return undefined;
  }

  early(path: string): EarlyRecord | undefined {
    this.#early ??= this.#readEarly();
    return this.#early.get(keyOf(path).join());
  }

  #readEarly(): Map<string, EarlyRecord> {
    const records = new Map<string, EarlyRecord>();
    const data = ifPresent(() => readFileSync(join(this.#directory, "early"))) ?? Buffer.of();
    for (let at = 0; at + RECORD_SIZE <= data.length; ) {
      const size = Number(data.readBigUInt64LE(at + 16));
      const copied = data.readUInt32LE(at + 28) !== 0;
      const end = at + RECORD_SIZE + (copied ? size : 0);
      if (end > data.length) break;
      records.set([data.readUInt32LE(at), data.readUInt32LE(at + 4)].join(), {
        changed: data.readBigInt64LE(at + 8),
        size,
        mode: data.readUInt32LE(at + 24),
        content: copied ? data.subarray(at + RECORD_SIZE, end) : undefined,
      });
      at = end;
    }
    return records;
  }
}
