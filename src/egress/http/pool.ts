import type { Socket } from "node:net";

/** Shorter than most servers wait, so that few requests meet a connection as it is being closed. */
const KEPT_FOR = 30_000;
const MARGIN = 1000;
const KEPT_PER_ROUTE = 64;

/** What the request that has a connection is told of it. */
export interface Holder {
  received(bytes: Buffer): void;
  /** Without an error, the server has closed its side. */
  ended(error?: Error): void;
}

/** An upstream HTTP/1.1 connection. Its listeners stay while requests come and go. */
export class Link {
  readonly socket: Socket;
  readonly key: string;
  holder: Holder | undefined;
  /** Zero until it has been kept. */
  usableUntil = 0;
  // Bytes that no request asked for would be taken for the next one's response.
  readonly #received = (bytes: Buffer) => (this.holder ? this.holder.received(bytes) : this.socket.destroy());

  constructor(socket: Socket, key: string) {
    this.socket = socket;
    this.key = key;
    socket.on("data", this.#received);
    socket.on("end", () => this.holder?.ended());
    socket.on("error", (error) => this.holder?.ended(error));
    socket.on("close", () => this.holder?.ended(new Error("the connection was closed")));
    socket.on("timeout", () => this.holder ?? socket.destroy());
    socket.setTimeout(KEPT_FOR).resume();
  }

  /** For a connection that no longer speaks HTTP. */
  release(): Socket {
    this.holder = undefined;
    return this.socket.setTimeout(0).off("data", this.#received).pause();
  }
}

/** One run's unused connections. */
export class Pool {
  readonly #kept = new Map<string, Link[]>();

  adopt(socket: Socket, key: string): Link {
    const link = new Link(socket, key);
    socket.once("close", () => {
      const others = this.#kept.get(key)?.filter((other) => other !== link);
      if (others?.length) this.#kept.set(key, others);
      else this.#kept.delete(key);
    });
    return link;
  }

  take(key: string): Link | undefined {
    const links = this.#kept.get(key);
    for (let link = links?.pop(); link; link = links?.pop()) {
      if (link.socket.writable && link.usableUntil > performance.now()) return link;
      link.socket.destroy();
    }
    return undefined;
  }

  /** `patience` is how long the server said that it would wait. */
  keep(link: Link, patience: number): void {
    const links = this.#kept.get(link.key) ?? [];
    link.holder = undefined;
    link.usableUntil = performance.now() + Math.min(KEPT_FOR, patience - MARGIN);
    if (patience > MARGIN && links.length < KEPT_PER_ROUTE && link.socket.writable) {
      links.push(link);
      this.#kept.set(link.key, links);
      link.socket.resume();
    } else link.socket.destroy();
  }
}
