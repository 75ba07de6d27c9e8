/** The thread that holds Python's connections. It answers one request at a time, while the other thread waits. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { connect as secure } from "node:tls";
import { type MessagePort, workerData } from "node:worker_threads";
import { errnoOf, messageOf } from "../../../errors.ts";

const { port, answered } = workerData as { port: MessagePort; answered: Int32Array };
const sockets = new Map<number, Socket>();

function held(id: number): Socket {
  const socket = sockets.get(id);
  if (socket) return socket;
  throw Object.assign(new Error("the socket is closed"), { code: "EBADF" });
}

async function open(id: number, socket: Socket, event: string, signal: AbortSignal): Promise<void> {
  // A failure shows at the next operation.
  socket.on("error", () => {});
  sockets.set(id, socket);
  await once(socket, event, { signal });
}

const operations = {
  connect: (id: number, signal: AbortSignal, host: string, number: number) =>
    open(id, connect({ host, port: number, noDelay: true }), "connect", signal),
  secure: (id: number, signal: AbortSignal, servername: string, rejectUnauthorized: boolean) =>
    open(id, secure({ socket: held(id), servername, rejectUnauthorized }), "secureConnect", signal),
  async send(id: number, signal: AbortSignal, bytes: Uint8Array) {
    const socket = held(id);
    if (!socket.writable) throw socket.errored ?? Object.assign(new Error("broken pipe"), { code: "EPIPE" });
    if (!socket.write(bytes)) await once(socket, "drain", { signal });
  },
  async receive(id: number, signal: AbortSignal, most: number): Promise<Uint8Array> {
    const socket = held(id);
    for (;;) {
      const chunk: Buffer | null = socket.read(Math.min(most, socket.readableLength) || undefined);
      if (chunk) return new Uint8Array(chunk);
      if (socket.errored) throw socket.errored;
      if (socket.readableEnded || socket.destroyed) return new Uint8Array();
      await Promise.race(["readable", "end"].map((event) => once(socket, event, { signal })));
    }
  },
  async close(id: number) {
    sockets.get(id)?.destroySoon();
    sockets.delete(id);
  },
};

type Request = [name: keyof typeof operations, id: number, seconds: number | undefined, ...args: unknown[]];

port.on("message", async ([name, id, seconds, ...args]: Request) => {
  const controller = new AbortController();
  const timer = seconds == null ? undefined : setTimeout(() => controller.abort(), seconds * 1000);
  const operation = operations[name] as (...all: unknown[]) => Promise<unknown>;
  const answer = await operation(id, controller.signal, ...args).then(
    (value) => [undefined, value],
    (error) => (controller.signal.aborted ? ["ETIMEDOUT", "timed out"] : [errnoOf(error) ?? "EIO", messageOf(error)]),
  );
  clearTimeout(timer);
  controller.abort();
  port.postMessage(answer);
  Atomics.store(answered, 0, 1);
  Atomics.notify(answered, 0);
});
