/**
 * The connections that a gVisor sandbox has made lately. One that its program has closed lingers in gVisor's kernel,
 * where the guest cannot see it and a checkpoint fails on it. So they are noted here, as they reach the gateway.
 */
import type { Socket } from "node:net";

/** A minute in FIN_WAIT2, and another in TIME_WAIT. */
const LINGERS_MS = 125_000;
const MOST_NOTED = 65_536;

/** As native/snapshot/obstacles.c writes it. */
function nameOf({ localAddress = "", localPort = 0, remotePort = 0 }: Socket): string {
  const address = Buffer.from(localAddress.split(".").map(Number));
  const ports = [localPort, remotePort].map((port) => port.toString(16).padStart(4, "0"));
  return [address.reverse().toString("hex"), ...ports].join("").toUpperCase();
}

export class Connections {
  /** Oldest first. */
  readonly #noted = new Map<string, { closed: number }>();
  #resumed = 0;

  readonly note = (socket: Socket): void => {
    // It has been reset already, which leaves nothing behind.
    if (!socket.remotePort) return;
    const [name, entry] = [nameOf(socket), { closed: Infinity }];
    socket.once("close", () => Object.assign(entry, { closed: performance.now() }));
    this.#noted.delete(name);
    this.#noted.set(name, entry);
    for (const [oldest, { closed }] of this.#noted) {
      if (this.#lingers(closed) && this.#noted.size <= MOST_NOTED) break;
      this.#noted.delete(oldest);
    }
  };

  /** A paused kernel learns of a close only when it goes on. */
  resumed(): void {
    this.#resumed = performance.now();
  }

  #lingers(closed: number): boolean {
    return performance.now() - Math.max(closed, this.#resumed) < LINGERS_MS;
  }

  list(): string[] {
    return [...this.#noted].filter(([, { closed }]) => this.#lingers(closed)).map(([name]) => name);
  }

  forget(name: string): boolean {
    return this.#noted.delete(name);
  }
}
