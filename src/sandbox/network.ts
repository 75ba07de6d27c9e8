/** Joins a machine's only link to its gateway. */
import type { Socket as DatagramSocket } from "node:dgram";
import type { Server, Socket } from "node:net";
import type { Gateway } from "../egress/index.ts";
import type { EventInput } from "../evidence/events.ts";
import type { MachineEvents } from "../isolation/index.ts";

const PROTOCOLS: Record<number, string> = { 1: "icmp", 6: "tcp", 17: "udp", 58: "icmp" };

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
  #closed = false;

  /** `note` records what has happened already, and so never throws. */
  constructor(gateway: Gateway, note: (event: EventInput) => void) {
    this.#gateway = gateway;
    this.#note = note;
  }

  readonly listener = (server: Server): void => {
    server.on("connection", (socket: Socket) => {
      const { localAddress: address, localPort: port } = socket.on("error", () => {});
      if (address && port) this.#gateway.accept(socket, { address, port });
      else socket.destroy();
    });
    this.#keep(server.on("error", () => {}));
  };

  readonly resolver = (socket: DatagramSocket): void => {
    socket.on("message", (query, { address, port }) => {
      try {
        const answer = this.#gateway.resolve(query);
        if (answer) socket.send(answer, port, address);
      } catch {
        // The log has failed, which ends the run, or the query names no port to answer to.
      }
    });
    this.#keep(socket.on("error", () => {}));
  };

  readonly packet: MachineEvents["packet"] = (packet) => this.#note(describePacket(packet));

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
