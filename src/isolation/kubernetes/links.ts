/** The supervisor's two listeners in the cluster's network: the gateway's, and the canary. */
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { CofferdamError, messageOf } from "../../errors.ts";

const TOKEN_SIZE = 32;
/** The token, then the IPv4 address and the port that the workload meant. */
const GREETING_SIZE = TOKEN_SIZE + 6;
const GREETING_MS = 10_000;
/** For each source, so that a workload which dials the port itself cannot use up our descriptors. */
const MOST_UNNAMED = 256;

export type Accept = (socket: Socket, intended: { address: string; port: number }) => void;

/** A look-up by hash tells nothing of the token by its timing. */
const keyOf = (token: Buffer) => createHash("sha256").update(token).digest("base64");

async function listen(server: Server, host: string, port: number): Promise<number> {
  try {
    await once(server.listen({ host, port, backlog: 4096 }).unref(), "listening");
  } catch (cause) {
    server.close();
    const fix = "Under gateway in the Kubernetes settings, give an address of this machine's and two free ports.";
    throw new CofferdamError("isolation", `cannot listen for pods: ${messageOf(cause)}`, { fix, cause });
  }
  return (server.on("error", () => {}).address() as AddressInfo).port;
}

/** A link belongs to the run whose token it starts with. Its source address, which a later pod may get, counts for nothing. */
export class Links {
  readonly address: string;
  port = 0;
  canaryPort = 0;
  /** A pod has reached the canary while its policy allowed that, so a pod that cannot is held by its policy. */
  isCanaryProven = false;
  readonly #runs = new Map<string, Accept>();
  readonly #unnamed = new Map<string, number>();

  private constructor(address: string) {
    this.address = address;
  }

  static async open(address: string, { port, canaryPort }: { port: number; canaryPort: number }): Promise<Links> {
    const links = new Links(address);
    const gateway = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => links.#greet(socket));
    links.port = await listen(gateway, address, port);
    const canary = createServer((socket) => socket.destroy());
    links.canaryPort = await listen(canary, address, canaryPort).catch((error) => {
      gateway.close();
      throw error;
    });
    return links;
  }

  /** Gives a new token, which is worthless after `revoke`. */
  admit(accept: Accept): { token: Buffer; revoke(): void } {
    const token = randomBytes(TOKEN_SIZE);
    this.#runs.set(keyOf(token), accept);
    return { token, revoke: () => void this.#runs.delete(keyOf(token)) };
  }

  #count(source: string, change: number): number {
    const count = (this.#unnamed.get(source) ?? 0) + change;
    if (count > 0) this.#unnamed.set(source, count);
    else this.#unnamed.delete(source);
    return count;
  }

  #greet(socket: Socket): void {
    const source = socket.remoteAddress ?? "";
    const drop = () => socket.destroy();
    const timer = setTimeout(drop, GREETING_MS).unref();
    const settle = () => {
      clearTimeout(timer);
      this.#count(source, -1);
      socket.off("readable", read).off("end", drop).off("close", settle);
    };
    const read = () => {
      const greeting: Buffer | null = socket.read(GREETING_SIZE);
      if (!greeting) return;
      settle();
      const accept = greeting.length === GREETING_SIZE && this.#runs.get(keyOf(greeting.subarray(0, TOKEN_SIZE)));
      if (!accept) return void drop();
      const intended = {
        address: greeting.subarray(TOKEN_SIZE, -2).join("."),
        port: greeting.readUInt16BE(GREETING_SIZE - 2),
      };
      // The stream takes a turn to notice that nobody waits for `readable` any more.
      process.nextTick(() => accept(socket.pause(), intended));
    };
    socket
      .on("error", () => {})
      .on("readable", read)
      .on("end", drop)
      .on("close", settle);
    if (this.#count(source, 1) > MOST_UNNAMED) drop();
  }
}
