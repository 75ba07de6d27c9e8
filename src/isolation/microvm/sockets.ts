/** The directory that the supervisor shares with the VMM. The VMM can write to it, so no name in it is followed. */
import { chmodSync, closeSync, constants, mkdirSync, openSync } from "node:fs";
import { connect, createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { errnoOf } from "../../errors.ts";

const O_PATH = 0o10000000;
/** Neither end has much to say, and lines are held in memory. */
const MOST_BYTES = 1 << 24;

/** Gives each line to `receive`. A peer that says too much is cut off. */
export function readLines(socket: Socket, receive: (line: string) => void): void {
  socket.on("data", () => socket.bytesRead > MOST_BYTES && socket.destroy());
  createInterface({ input: socket })
    .on("line", receive)
    .on("error", () => {});
}

export class Sockets {
  readonly directory: string;
  /** A socket's path is at most 107 bytes, so each is named through this descriptor. */
  readonly #fd: number;
  readonly #servers: Server[] = [];
  readonly #sockets = new Set<Socket>();
  #closed = false;

  /** `scratch` is private. What lies below it is open to all, since the VMM may run under another uid. */
  constructor(scratch: string) {
    this.directory = join(scratch, "vm");
    for (const path of [this.directory, join(this.directory, "saved")]) {
      mkdirSync(path);
      chmodSync(path, 0o777);
    }
    this.#fd = openSync(this.directory, O_PATH);
  }

  /** The first connection to a new socket. Call it before the VMM starts. */
  accept(name: string): Promise<Socket> {
    return new Promise((resolve, reject) => {
      const server = createServer((socket) => {
        server.close();
        resolve(this.#keep(socket));
      });
      this.#servers.push(server.on("error", reject));
      server.listen({ path: `/proc/self/fd/${this.#fd}/${name}`, writableAll: true, exclusive: true });
    });
  }

  /** Connects to a socket of the VMM's, once that listens. */
  async dial(name: string): Promise<Socket> {
    for (; !this.#closed; await sleep(1)) {
      try {
        return await this.#dialOnce(name);
      } catch (error) {
        if (errnoOf(error) !== "ENOENT" && errnoOf(error) !== "ECONNREFUSED") throw error;
      }
    }
    throw new Error("the VMM has ended");
  }

  #dialOnce(name: string): Promise<Socket> {
    // The descriptor of a link stands for the link itself, so it leads to no socket of the host's.
    const fd = openSync(`/proc/self/fd/${this.#fd}/${name}`, O_PATH | constants.O_NOFOLLOW);
    return new Promise<Socket>((resolve, reject) => {
      const socket = this.#keep(connect(`/proc/self/fd/${fd}`, () => resolve(socket)));
      socket.once("error", reject).once("close", () => reject(new Error("the VMM has ended")));
    }).finally(() => closeSync(fd));
  }

  #keep(socket: Socket): Socket {
    this.#sockets.add(socket);
    return socket.on("error", () => {}).on("close", () => this.#sockets.delete(socket));
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    for (const server of this.#servers) server.close();
    for (const socket of this.#sockets) socket.destroy();
    closeSync(this.#fd);
  }
}
