/** The one exec stream into a pod. It carries a guest in the helper's container, and the workload's guest within that. */
import type { Socket } from "node:net";
import { PassThrough, type Readable, Writable } from "node:stream";
import { Exec } from "@kubernetes/client-node";
import { CofferdamError, messageOf } from "../../errors.ts";
import { printable } from "../../text.ts";
import type { Limit } from "../backend.ts";
import { Channel } from "../channel.ts";
import { createProcess, type SandboxProcess } from "../process.ts";
import type { Api } from "./api.ts";
import { HELPER } from "./pod-spec.ts";

const ANSWER_MS = 60_000;
/** It also keeps a load balancer from taking the stream for idle. */
const HEARTBEAT_MS = 20_000;
const MOST_ERROR_TEXT = 2000;
const MOST_ENVIRONMENT = 1 << 20;
const ORDERS = { stop: "SIGUSR1", continue: "SIGUSR2" } as const;

/** From native/pod/limits.c. Any other byte acknowledges an order. */
const LIMITS: Record<string, Limit> = { d: "disk", m: "memory" };

export type Program = SandboxProcess & { errors(): string };

function firstWords(stream: Readable): () => string {
  let said = "";
  stream.on("data", (chunk) => {
    said = (said + chunk).slice(0, MOST_ERROR_TEXT);
  });
  return () => printable(said.trim());
}

export class Session {
  /** Settles, with the cause, when the stream has ended. Both containers then exit. */
  readonly closed: Promise<string>;
  /** The image's own variables. */
  readonly env: Record<string, string> = {};
  /** Its stdin and stdout are the workload's channel, and it exits when that container does. */
  workload!: SandboxProcess;
  /** The limit for which its first process has ended it. */
  reached: Limit | undefined;
  readonly #waiting = new Set<(error: Error) => void>();
  readonly #acknowledged: (() => void)[] = [];
  #channel!: Channel;
  #stream: Awaited<ReturnType<Exec["exec"]>> | undefined;
  #cause: string | undefined;
  #settle: (cause: string) => void = () => {};

  constructor() {
    this.closed = new Promise((resolve) => {
      this.#settle = resolve;
    });
  }

  /** Not by attach: what a container's first process prints also goes to the node's log. */
  async open(api: Api, namespace: string, pod: string): Promise<void> {
    const [input, output, errors] = [new PassThrough(), new PassThrough(), new PassThrough()];
    const said = firstWords(errors);
    // The library writes without regard for a full stream, so nothing may wait between it and the socket.
    const toGuest = new Writable({
      write: (chunk: Buffer, _encoding, done) => this.#stream?.send(Buffer.concat([Buffer.of(0), chunk]), () => done()),
    });
    const ready = new Promise<void>((resolve) => {
      const violation = (reason: string) => this.close(`the helper broke its protocol: ${reason}`);
      this.#channel = new Channel(
        output.on("error", () => {}),
        toGuest,
        { ready: resolve, full: () => {}, violation },
      );
    });
    const ended = (why?: string) => this.close(said() || printable(why ?? "the API server ended its stream"));
    const command = [HELPER, "pod", "serve"];
    new Exec(api.config)
      .exec(namespace, pod, "helper", command, output, errors, input, false, ({ message }) => ended(message))
      .then(
        (stream) => {
          this.#stream = stream.on("close", () => ended());
          if (this.#cause !== undefined) stream.terminate();
        },
        (error) => this.close(`exec was refused: ${error?.message ?? messageOf(error)}`),
      );
    await this.within(ready);
    await this.#join();
  }

  /** Runs one of the helper's `pod` commands, beyond the workload's reach. */
  run(...args: (string | number)[]): Program {
    const program = this.#spawn(args);
    return { ...program, errors: firstWords(program.stderr) };
  }

  /** Rejects once the stream has ended, or if the pod takes too long. */
  within<T>(promise: Promise<T>, milliseconds = ANSWER_MS): Promise<T> {
    return new Promise((resolve, reject) => {
      const fail = (error: Error) => {
        clearTimeout(timer);
        this.#waiting.delete(fail);
        reject(error);
      };
      const timer = setTimeout(() => fail(this.#failure("it does not answer")), milliseconds);
      if (this.#cause === undefined) this.#waiting.add(fail);
      else fail(this.#failure(this.#cause));
      promise.then((value) => {
        clearTimeout(timer);
        this.#waiting.delete(fail);
        resolve(value);
      }, fail);
    });
  }

  /** Stops or continues every process of the workload. */
  order(name: keyof typeof ORDERS): Promise<void> {
    this.workload.kill(ORDERS[name]);
    return this.within(new Promise((resolve) => this.#acknowledged.push(resolve)));
  }

  /** A pod that only waits does not keep the process alive. */
  setIdle(isIdle: boolean): void {
    (this.#stream as { _socket?: Socket } | undefined)?._socket?.[isIdle ? "unref" : "ref"]();
  }

  get isOpen(): boolean {
    return this.#cause === undefined;
  }

  close(cause = "it was closed"): void {
    if (this.#cause !== undefined) return;
    this.#cause = cause;
    this.#stream?.terminate();
    for (const fail of this.#waiting) fail(this.#failure(cause));
    this.#channel?.end(255);
    this.#settle(cause);
  }

  #failure(cause: string): Error {
    return new CofferdamError("isolation", `lost the sandbox's pod: ${cause}`);
  }

  #spawn(args: (string | number)[]): SandboxProcess {
    if (this.#cause !== undefined) throw this.#failure(this.#cause);
    return createProcess(this.#channel.prepare({ argv: [HELPER, "pod", ...args.map(String)], cwd: "/", env: {} }));
  }

  #hear(bytes: string): void {
    for (const byte of bytes) {
      if (byte in LIMITS) this.reached = LIMITS[byte];
      else this.#acknowledged.shift()?.();
    }
  }

  async #join(): Promise<void> {
    this.workload = this.#spawn(["join"]);
    const heartbeat = setInterval(() => this.workload.kill("SIGHUP"), HEARTBEAT_MS).unref();
    this.closed.then(() => clearInterval(heartbeat));
    let said: string | undefined = "";
    const environment = new Promise<string>((resolve) => {
      this.workload.stderr.setEncoding("utf8").on("data", (text: string) => {
        if (said === undefined) return this.#hear(text);
        said += text;
        if (said.length > MOST_ENVIRONMENT) return this.close("its image has over 1MiB of variables");
        const end = said.indexOf("\0\0") + 2;
        if (end < 2) return;
        resolve(said.slice(0, end));
        this.#hear(said.slice(end));
        said = undefined;
      });
    });
    this.workload.exited.then(() => said !== undefined && this.close(printable(said.slice(0, MOST_ERROR_TEXT))));
    for (const [, name = "", value = ""] of (await this.within(environment)).matchAll(/([^=\0]+)=([^\0]*)\0/g)) {
      // The kubelet names the API server to every container.
      if (!name.startsWith("KUBERNETES_")) this.env[name] ??= value;
    }
  }
}
