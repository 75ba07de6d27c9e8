import { Duplex } from "node:stream";

const MOST_UNSENT_BYTES = 8 * 1024 * 1024;

/**
 * The workload's connection, with the back-pressure that ssh2 lacks. That library sends whatever the peer's window
 * allows, so a peer that claims a huge one and stops reading would fill the supervisor's memory.
 */
export class Wire extends Duplex {
  readonly #socket: Duplex;
  #owed = 0;
  #wake = () => {};

  constructor(socket: Duplex) {
    super({ allowHalfOpen: false });
    this.#socket = socket
      .on("data", (chunk) => {
        // Its requests have replies, which it is not reading.
        if (this.writableLength > MOST_UNSENT_BYTES) this.destroy();
        else if (!this.push(chunk)) socket.pause();
      })
      .on("end", () => this.push(null))
      .on("error", () => this.destroy())
      .on("close", () => this.destroy());
    if (socket.destroyed) this.destroy();
  }

  /** Counts bytes that are about to go to ssh2, and waits while too many before them have not left. */
  async reserve(bytes: number): Promise<void> {
    while (this.#owed > MOST_UNSENT_BYTES / 8) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    this.#owed += bytes;
  }

  override _read(): void {
    this.#socket.resume();
  }

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    const data = Buffer.concat(chunks.map(({ chunk }) => chunk));
    this.#socket.write(data, () => {
      this.#owed = Math.max(0, this.#owed - data.length);
      this.#wake();
      done();
    });
  }

  override _final(done: () => void): void {
    this.#socket.end(() => done());
  }

  override _destroy(_error: Error | null, done: () => void): void {
    this.#socket.destroy();
    done();
  }
}
