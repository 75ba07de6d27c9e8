/** Joins a machine's only link to its gateway. */
import type { Socket as DatagramSocket } from "node:dgram";
import type { Server, Socket } from "node:net";
import { RESOLVER_ADDRESS } from "../../egress/dns.ts";
import type { Gateway } from "../../egress/index.ts";
import type { EventInput } from "../../evidence/events.ts";
import type { MachineEvents } from "../../isolation/index.ts";
import { Recent } from "../../recent.ts";
import type { Boundary } from "../recording/boundary.ts";

const PROTOCOLS: Record<number, string> = { 1: "icmp", 6: "tcp", 17: "udp", 58: "icmp" };
/** Queries that may wait to learn their process. A flood beyond that is answered at once, and names none. */
const MOST_WAITING = 256;
const SAME_SOCKET_MS = 1000;

function describePacket({ protocol, address, port }: Parameters<MachineEvents["packet"]>[0]): EventInput {
  const name = PROTOCOLS[protocol] ?? `protocol ${protocol}`;
  const host = address.includes(":") ? `[${address}]` : address;
  const reason =
    name === "tcp"
      ? "a bare address is never allowed: allow a name, and give it this address under egress.pin"
      : `only TCP leaves a sandbox, and this is ${name}`;
  return { type: "egress", decision: "deny", target: port ? `${host}:${port}` : address, protocol: name, reason };
}

export class Network implements Pick<MachineEvents, "listener" | "resolver" | "packet" | "flood"> {
  readonly #gateway: Gateway;
  readonly #note: (event: EventInput) => void;
  readonly #sockets: { close(): unknown }[] = [];
  readonly #boundary: Boundary;
  /** By source port: one socket asks several questions. */
  readonly #askers = new Recent<number, { cause?: number; time: number }>(MOST_WAITING);
  #waiting = 0;
  #closed = false;

  /** `note` records what has happened already, and so never throws. */
  constructor(gateway: Gateway, note: (event: EventInput) => void, boundary: Boundary) {
    this.#gateway = gateway;
    this.#boundary = boundary;
    this.#note = note;
  }

  readonly listener = (server: Server): void => {
    server.on("connection", async (socket: Socket) => {
      const { localAddress: address, localPort: port } = socket.on("error", () => {});
      if (!address || !port) return void socket.destroy();
      // The word of who connected comes by another way, and may be a moment behind.
      await this.#boundary.flush();
      if (this.#closed) socket.destroy();
      else this.#gateway.accept(socket, { address, port }, this.#boundary.causeOfConnection(address, port));
    });
    this.#keep(server.on("error", () => {}));
  };

  readonly resolver = (socket: DatagramSocket): void => {
    socket.on("message", async (query, { address, port }) => {
      if (this.#waiting < MOST_WAITING) {
        this.#waiting++;
        await this.#boundary.flush();
        this.#waiting--;
      }
      try {
        const answer = this.#gateway.resolve(query, this.#askerAt(port));
        if (answer) socket.send(answer, port, address);
      } catch {
        // The log has failed, which ends the run, or the query names no port to answer to.
      }
    });
    this.#keep(socket.on("error", () => {}));
  };

  #askerAt(port: number): number | undefined {
    const [known, time] = [this.#askers.get(port), performance.now()];
    if (known && time - known.time < SAME_SOCKET_MS) return known.cause;
    const cause = this.#boundary.causeOfConnection(RESOLVER_ADDRESS, 53);
    this.#askers.set(port, { cause, time });
    return cause;
  }

  readonly packet: MachineEvents["packet"] = (packet) =>
    this.#note({ ...describePacket(packet), parent: this.#boundary.causeOfConnection(packet.address, packet.port) });

  readonly flood = (count: number): void =>
    this.#note({ type: "egress", decision: "deny", target: "*", reason: "too many packets to list", count });

  #keep(socket: { close(): unknown }): void {
    if (this.#closed) socket.close();
    else this.#sockets.push(socket);
  }

  /** As `close`, but what the kernel has yet to send is dropped too. */
  cut(): void {
    this.#gateway.reset();
    void this.close();
  }

  close(): Promise<void> {
    this.#closed = true;
    for (const socket of this.#sockets.splice(0)) socket.close();
    return this.#gateway.close();
  }
}
