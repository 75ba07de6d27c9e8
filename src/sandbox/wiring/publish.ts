/** Ports of the sandbox, reachable on the host's loopback. Connections travel over the guest's channel, not a link. */
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { CofferdamError, messageOf } from "../../errors.ts";
import type { EventInput } from "../../evidence/events.ts";
import type { SandboxProcess } from "../../isolation/index.ts";
import { peerUid } from "./peer.ts";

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

/** The loopback is every user's, and a development server takes whoever reaches it for its owner. */
async function admits(socket: Socket, note: (event: EventInput) => void): Promise<boolean> {
  const target = `127.0.0.1:${socket.localPort}`;
  const uid = await peerUid(socket);
  if (uid === 0 || uid === process.geteuid?.()) return true;
  // A check that the port is open has asked for nothing.
  if (uid === undefined && socket.bytesRead === 0) return false;
  const who = uid === undefined ? "a client that closed before its user was known" : `uid ${uid}`;
  const reason = `a published port is for the run's own user and root, not ${who}`;
  note({ type: "egress", action: "publish", parent: 1, decision: "deny", target, reason });
  return false;
}

/** `connect` starts the guest's end of one connection. */
export async function publish(
  wanted: { host: number; sandbox: number },
  connect: () => SandboxProcess,
  note: (event: EventInput) => void,
): Promise<PublishedPort> {
  const sockets = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true, noDelay: true }, async (socket) => {
    sockets.add(socket.on("error", () => {}).once("close", () => sockets.delete(socket)));
    try {
      if ((await admits(socket, note)) && !socket.destroyed) relay(socket, connect());
      else socket.destroy();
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
