/**
 * Reads one HTTP/1 response (RFC 9112). Node's client, with its agent and streams, is a third of what a request costs
 * at the gateway. Nothing that is read here is passed on as framing: the client's side frames the response anew.
 */
import { compact } from "../../bytes.ts";
import { itemsOf, type RawHeaders } from "./message.ts";

const STATUS_LINE = /^HTTP\/1\.([01]) ([1-9]\d\d)(?: ([\t -~\x80-\xff]*))?$/;
const FIELD_LINE = /^([\w!#$%&'*+.^`|~-]+):([\t -~\x80-\xff]*)$/;
const CHUNK_LINE = /^([\da-f]{1,13})[ \t]*(?:;[\t -~\x80-\xff]*)?$/i;
const LINE_FEED = 0x0a;

type State = "status" | "headers" | "sized" | "unsized" | "chunk size" | "chunk" | "chunk end" | "trailers" | "done";

/** The message quotes nothing, since a response may hold a credential. */
function malformed(part: string): Error {
  return new Error(`its response has malformed or ambiguous ${part}`);
}

/** `String.trim` would also take the byte 0xA0, which ends many UTF-8 characters. */
function withoutPadding(value: string): string {
  let [start, end] = [0, value.length];
  while (value.charCodeAt(start) <= 0x20) start++;
  while (end > start && value.charCodeAt(end - 1) <= 0x20) end--;
  return value.slice(start, end);
}

export class ResponseParser {
  status = 0;
  statusText = "";
  headers: RawHeaders = [];
  trailers: RawHeaders = [];
  /** How long the server will wait for another request, in milliseconds. Zero if the connection ends here. */
  keptFor = 0;
  /** The body's bytes that have not been taken. */
  body: Buffer[] = [];
  readonly #method: string;
  readonly #maxHead: number;
  #state: State = "status";
  #line = "";
  #headBytes = 0;
  #left = 0;

  constructor(method: string, maxHead: number) {
    this.#method = method;
    this.#maxHead = maxHead;
  }

  get hasHead(): boolean {
    return this.#state !== "status" && this.#state !== "headers";
  }

  get done(): boolean {
    return this.#state === "done";
  }

  /** Gives how many of the bytes belong to this response. Throws if it is malformed. */
  feed(bytes: Buffer): number {
    let at = 0;
    while (at < bytes.length && this.#state !== "done") {
      const state = this.#state;
      if (state === "sized" || state === "chunk" || state === "unsized") {
        const size = Math.min(this.#left, bytes.length - at);
        this.body.push(size === bytes.length ? bytes : bytes.subarray(at, at + size));
        at += size;
        this.#left -= size;
        if (this.#left === 0) this.#state = state === "chunk" ? "chunk end" : "done";
        continue;
      }
      const end = bytes.indexOf(LINE_FEED, at);
      const next = end < 0 ? bytes.length : end + 1;
      this.#headBytes += next - at;
      if (this.#headBytes > this.#maxHead) throw new Error(`its response's headers are over ${this.#maxHead} bytes`);
      const line = this.#line + bytes.toString("latin1", at, end < 0 ? next : end);
      this.#line = end < 0 ? line : "";
      at = next;
      if (end >= 0) this.#read(line.endsWith("\r") ? line.slice(0, -1) : line);
    }
    return at;
  }

  takeBody(): Buffer {
    const pieces = this.body.splice(0);
    return compact(pieces.length === 1 ? (pieces[0] as Buffer) : Buffer.concat(pieces));
  }

  /** The server has closed its side, which ends a body that has no length. */
  finish(): void {
    if (this.#state === "unsized") this.#state = "done";
  }

  #read(line: string): void {
    const state = this.#state;
    if (state === "status") {
      const match = STATUS_LINE.exec(line);
      if (!match) throw malformed("status");
      this.keptFor = match[1] === "1" ? Infinity : 0;
      this.status = Number(match[2]);
      this.statusText = match[3] ?? "";
      this.headers = [];
      this.#state = "headers";
    } else if (state === "chunk size") {
      this.#left = Number.parseInt(CHUNK_LINE.exec(line)?.[1] ?? "", 16);
      if (Number.isNaN(this.#left)) throw malformed("chunks");
      this.#headBytes = 0;
      this.#state = this.#left > 0 ? "chunk" : "trailers";
    } else if (state === "chunk end") {
      if (line !== "") throw malformed("chunks");
      this.#state = "chunk size";
    } else if (line === "") {
      this.#state = state === "headers" ? this.#framing() : "done";
    } else {
      const match = FIELD_LINE.exec(line);
      if (!match) throw malformed("headers");
      (state === "headers" ? this.headers : this.trailers).push(match[1] as string, withoutPadding(match[2] as string));
    }
  }

  #framing(): State {
    const { status, headers } = this;
    // An interim response, such as early hints, is dropped.
    if (status < 200) return status === 101 ? "done" : "status";
    this.#headBytes = 0;
    let length: string | undefined;
    let chunked = false;
    for (let at = 0; at < headers.length; at += 2) {
      const name = (headers[at] as string).toLowerCase();
      const value = headers[at + 1] as string;
      if (name === "content-length") {
        if (chunked || length !== undefined || !/^\d{1,15}$/.test(value)) throw malformed("framing");
        length = value;
      } else if (name === "transfer-encoding") {
        if (chunked || length !== undefined || value.toLowerCase() !== "chunked") throw malformed("framing");
        chunked = true;
      } else if (name === "connection" && itemsOf(value).includes("close")) {
        this.keptFor = 0;
      } else if (name === "keep-alive") {
        this.keptFor = Math.min(this.keptFor, Number(/timeout=(\d+)/i.exec(value)?.[1] ?? Infinity) * 1000);
      }
    }
    if (this.#method === "HEAD" || status === 204 || status === 304) return "done";
    if (chunked) return "chunk size";
    this.#left = length === undefined ? Infinity : Number(length);
    if (length !== undefined) return this.#left > 0 ? "sized" : "done";
    this.keptFor = 0;
    return "unsized";
  }
}
