/** Follows the server's messages by their headers alone, so that rows pass unread and uncopied. */

/** A message that the gate needs to read is never longer. */
const LONGEST_READ = 16 * 1024;

export interface Listener {
  /** Whether a message of this type is needed whole. */
  needs(type: string): boolean;
  /** Gives what the client gets in its place, if anything. `body` is there if it was needed. */
  hear(type: string, body: Buffer | undefined): Buffer | undefined;
  send(bytes: Buffer): void;
}

export class Replies {
  readonly #listener: Listener;
  #carried: Buffer | undefined;
  /** What is still to come of a message that is being passed on. */
  #rest = 0;

  constructor(listener: Listener) {
    this.#listener = listener;
  }

  /** Whether a message of the gate's own could be sent now. */
  get between(): boolean {
    return this.#rest === 0;
  }

  push(piece: Buffer): void {
    const listener = this.#listener;
    const chunk = this.#carried ? Buffer.concat([this.#carried, piece]) : piece;
    let [sent, at] = [0, this.#rest];
    while (at + 5 <= chunk.length) {
      const type = String.fromCharCode(chunk[at] as number);
      const end = at + 1 + chunk.readInt32BE(at + 1);
      if (end < at + 5) throw new Error("the server does not speak PostgreSQL");
      const needed = end - at <= LONGEST_READ && listener.needs(type);
      if (needed && end > chunk.length) break;
      const replacement = listener.hear(type, needed ? chunk.subarray(at + 5, end) : undefined);
      if (needed && replacement) {
        listener.send(Buffer.concat([chunk.subarray(sent, at), replacement]));
        sent = end;
      }
      at = end;
    }
    this.#rest = Math.max(0, at - chunk.length);
    this.#carried = at < chunk.length ? chunk.subarray(at) : undefined;
    if (sent === 0 && at >= chunk.length) listener.send(chunk);
    else listener.send(chunk.subarray(sent, at));
  }
}
