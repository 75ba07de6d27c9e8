/** The supervisor's end of native/pod/relay.c. */
import { getSystemErrorName } from "node:util";
import { CofferdamError } from "../../errors.ts";
import { EMPTY, encodeFrame, frameReader } from "../frames.ts";
import type { SandboxProcess } from "../process.ts";

const Order = {
  /** To the relay, first: what its links start with. */
  token: 0,
  /** To the relay, with a port as its id. It answers with an errno, or 0. */
  listen: 1,
  /** Either way: the client's socket address, then a DNS message. */
  datagram: 2,
};
const CLIENT_SIZE = 16;
/** A resolver may drop what it cannot keep up with. */
const MOST_UNSENT = 1 << 18;

export class Relay {
  readonly #program: SandboxProcess;
  readonly #ports = new Set<number>();
  readonly #awaited: ((errno: number) => void)[] = [];

  constructor(program: SandboxProcess, token: Buffer, resolve: (query: Buffer) => Buffer | undefined) {
    this.#program = program;
    const { stdin, stdout } = program;
    stdin.write(encodeFrame(Order.token, 0, token));
    const feed = frameReader(CLIENT_SIZE + 4096, (type, id, payload) => {
      if (type === Order.listen) return this.#awaited.shift()?.(id);
      const answer = stdin.writableLength < MOST_UNSENT && resolve(payload.subarray(CLIENT_SIZE));
      if (answer)
        stdin.write(encodeFrame(Order.datagram, 0, Buffer.concat([payload.subarray(0, CLIENT_SIZE), answer])));
    });
    stdout.on("data", (chunk: Buffer) => {
      try {
        feed(chunk);
      } catch {
        // Its end is the sandbox's.
        stdout.destroy();
        program.kill("SIGKILL");
      }
    });
  }

  /** Without a privilege to catch every port, it has to be told of each. */
  async listen(port: number): Promise<void> {
    if (this.#ports.has(port)) return;
    this.#program.stdin.write(encodeFrame(Order.listen, port, EMPTY));
    const errno = await new Promise<number>((resolve) => this.#awaited.push(resolve));
    if (errno === 0) return void this.#ports.add(port);
    throw new CofferdamError("egress", `port ${port} cannot lead out of the pod (${getSystemErrorName(-errno)})`, {
      fix: "Stop the program inside that listens on it, or allow fewer ports: the most is 256.",
    });
  }
}
