/** Ports of the sandbox, reachable on the host's loopback. Connections travel over the guest's channel, not a link. */
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { CofferdamError, messageOf } from "../../errors.ts";
import type { SandboxProcess } from "../../isolation/index.ts";

const MOST_CONNECTIONS = 256;

export interface PublishedPort {
  /** The port on the host's 127.0.0.1. */
  host: number;
  sandbox: number;
  close(): void;
}

function relay(socket: Socket, inner: SandboxProcess): void {
  socket.pipe(inner.stdin);
  inner.stdout.pipe(socket);
  inner.stderr.resume();
  socket.once("close", () => {
    inner.stdout.destroy();
    inner.kill("SIGKILL");
  });
  // What the client still sends has nowhere to go, and must not keep the connection open.
  socket.once("finish", () => socket.destroy());
}

/** `connect` starts the guest's end of one connection. */
export async function publish(
  wanted: { host: number; sandbox: number },
  connect: () => SandboxProcess,
): Promise<PublishedPort> {
  const sockets = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    sockets.add(socket.on("error", () => {}).once("close", () => sockets.delete(socket)));
    try {
      relay(socket, connect());
    } catch {
      socket.destroy();
    }
  });
  server.maxConnections = MOST_CONNECTIONS;
  try {
    await once(server.listen({ host: "127.0.0.1", port: wanted.host, exclusive: true }), "listening");
  } catch (cause) {
    throw new CofferdamError("egress", `cannot publish port ${wanted.sandbox}: ${messageOf(cause)}`, {
      fix: `Take any free port of the host: --publish 0:${wanted.sandbox}`,
      cause,
    });
  }
  server.on("error", () => {});
  return {
    host: (server.address() as AddressInfo).port,
    sandbox: wanted.sandbox,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
