/** The fields of a client's messages. Each function throws a `Problem` unless the message is exactly as the protocol says. */
import { isUtf8 } from "node:buffer";
import { Problem } from "./problem.ts";

/** The server compares only this much of a name. */
const NAME_LENGTH = 63;

const malformed = () => new Problem("protocol", "the message is malformed");

/** Beyond ASCII, which names are the same would depend on encodings. */
export function nameOf(name: string): string {
  if (!/[^\0-\x7f]/.test(name)) return name.slice(0, NAME_LENGTH);
  throw new Problem("unsupported", "the name of a prepared statement or a portal must be ASCII");
}

/** For a name that SQL can define or run unasked. The parser cuts a longer one where a character ends, by the encoding. */
export function shortName(name: string): string {
  if (name.length <= NAME_LENGTH - 4) return name;
  throw new Problem("unsupported", `the name of a portal, or in a PREPARE, has at most ${NAME_LENGTH - 4} characters`);
}

class Cursor {
  readonly #bytes: Buffer;
  #at = 5;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  /** Gives where the bytes start. */
  skip(length: number): number {
    if (length < 0 || this.#at + length > this.#bytes.length) throw malformed();
    this.#at += length;
    return this.#at - length;
  }

  int16 = () => this.#bytes.readUInt16BE(this.skip(2));
  int32 = () => this.#bytes.readInt32BE(this.skip(4));

  #string(encoding: "utf8" | "latin1"): string {
    const end = this.#bytes.indexOf(0, this.#at);
    if (end < 0) throw malformed();
    const start = this.skip(end + 1 - this.#at);
    const text = this.#bytes.toString(encoding, start, end);
    if (!text.includes("\uFFFD") || isUtf8(this.#bytes.subarray(start, end))) return text;
    throw new Problem("encoding", "the statement is not UTF-8", { hint: "Set client_encoding to UTF8." });
  }

  name = () => nameOf(this.#string("latin1"));
  text = () => this.#string("utf8");

  /** A list of formats, and then one of values. */
  values(each?: (value: Buffer | null, binary: boolean) => void): void {
    const count = this.int16();
    const formats = this.skip(2 * count);
    const total = this.int16();
    if (count > 1 && count !== total) throw malformed();
    for (let index = 0; index < total; index++) {
      const length = this.int32();
      const start = this.skip(length === -1 ? 0 : length);
      each?.(
        length === -1 ? null : this.#bytes.subarray(start, start + length),
        count > 0 && this.#bytes.readUInt16BE(formats + (count > 1 ? 2 * index : 0)) !== 0,
      );
    }
  }

  end<T>(result: T): T {
    if (this.#at !== this.#bytes.length) throw malformed();
    return result;
  }
}

export function readQuery(bytes: Buffer): string {
  const cursor = new Cursor(bytes);
  return cursor.end(cursor.text());
}

export function readParse(bytes: Buffer): { name: string; text: string } {
  const cursor = new Cursor(bytes);
  const fields = { name: cursor.name(), text: cursor.text() };
  cursor.skip(4 * cursor.int16());
  return cursor.end(fields);
}

export function readBind(bytes: Buffer): { portal: string; statement: string } {
  const cursor = new Cursor(bytes);
  const fields = { portal: shortName(cursor.name()), statement: cursor.name() };
  cursor.values();
  cursor.skip(2 * cursor.int16());
  return cursor.end(fields);
}

/** Gives the portal. */
export function readExecute(bytes: Buffer): string {
  const cursor = new Cursor(bytes);
  const portal = cursor.name();
  cursor.int32();
  return cursor.end(portal);
}

/** Of a Describe or a Close. */
export function readSubject(bytes: Buffer): { portal: boolean; name: string } {
  const cursor = new Cursor(bytes);
  const kind = String.fromCharCode(bytes.readUInt8(cursor.skip(1)));
  if (kind !== "S" && kind !== "P") throw malformed();
  return cursor.end({ portal: kind === "P", name: cursor.name() });
}

/** Gives the function's number. */
export function readCall(bytes: Buffer): number {
  const cursor = new Cursor(bytes);
  const oid = cursor.int32();
  cursor.values();
  cursor.int16();
  return cursor.end(oid);
}

/** The values in a Bind or a FunctionCall, a line each. Quoting keeps one from passing for two. */
export function showValues(bytes: Buffer): string {
  const cursor = new Cursor(bytes);
  if (bytes.toString("latin1", 0, 1) === "F") cursor.int32();
  else for (let names = 2; names > 0; names--) cursor.name();
  const lines: string[] = [];
  cursor.values((value, binary) => {
    const text = value && !binary && isUtf8(value) ? JSON.stringify(value.toString()) : undefined;
    lines.push(`$${lines.length + 1} = ${text ?? (value ? `bytes ${value.toString("hex")}` : "NULL")}`);
  });
  return lines.join("\n");
}
