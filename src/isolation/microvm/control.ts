/** The supervisor's side of the control socket of native/vm/host.c. */
import type { Socket } from "node:net";
import type { MachineEvents } from "../backend.ts";
import { readLines } from "./sockets.ts";

const ORDERS = { wake: ["w", "awake"], freeze: ["f", "still"] } as const;

/** All of these must be reported, and pass. native/vm/checks.c makes them. */
const CHECKS = {
  host: ["engine-has-no-link", "vmm-has-no-link", "vmm-has-no-route"],
  guest: [
    "guest-has-one-device",
    "guest-has-no-link",
    "container-has-no-link",
    "container-has-no-route",
    "container-has-no-vm-device",
    "container-is-unprivileged",
    "container-is-filtered",
  ],
};

export class Control {
  readonly #socket: Socket;
  readonly #heard = new Set<string>();
  #onLine = () => {};

  constructor(socket: Socket, on: Pick<MachineEvents, "limit">) {
    this.#socket = socket;
    readLines(socket, (line) => {
      if (line === "guest memory") on.limit("memory");
      if (line === "guest pids") on.limit("pids");
      // The helper ends when this socket does.
      if (line === "guest ended" || line === "guest memory") socket.destroy();
      this.#heard.add(line);
      this.#onLine();
    });
  }

  /** Waits for the first of these lines, and gives it. One wait at a time. */
  hear(...lines: string[]): Promise<string> {
    return new Promise((resolve) => {
      this.#onLine = () => {
        const line = lines.find((candidate) => this.#heard.has(candidate));
        if (line) resolve(line);
      };
      this.#onLine();
    });
  }

  async order(name: keyof typeof ORDERS): Promise<void> {
    const [letter, answer] = ORDERS[name];
    this.#heard.delete(answer);
    this.#socket.write(letter);
    await this.hear(answer);
  }

  /** Has the helper write its parts of a snapshot. */
  async save(): Promise<void> {
    this.#heard.clear();
    this.#socket.write("s");
    if ((await this.hear("saved", "unsaved")) === "saved") return;
    throw new Error([...this.#heard].find((line) => line.startsWith("microvm: "))?.replace("microvm: ", ""));
  }

  /** Has the helper say on the channel that the guest is ready. */
  declareReady(): void {
    this.#socket.write("r");
  }

  async checks(): Promise<Record<string, boolean>> {
    const results: Record<string, boolean> = {};
    for (const [side, names] of Object.entries(CHECKS)) {
      for (const name of names) {
        const passed = `${side} passed ${name}`;
        results[name] = (await this.hear(`${side} failed ${name}`, passed)) === passed;
      }
    }
    return results;
  }
}
