/** Carries messages between a client and a server on the stdio transport, through the gate. */
import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import type { Readable, Writable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { LIST_CHANGED, type McpGate } from "./gate.ts";
import { type JsonObject, MOST } from "./json.ts";
import { linesOf } from "./lines.ts";
import { type Id, isRequest, type Message, metaOf, readMessage, withResult, write } from "./message.ts";
import { admitRequests, requestsIn, withVisibleRoots } from "./reverse.ts";

const MOST_PAGES = 1000;
/** The session of the server's own requests, whose ids are not the client's. */
const SERVER = "server";

interface Peer {
  from: Readable;
  to: Writable;
}

export interface RelayOptions {
  gate: McpGate;
  client: Peer;
  server: Peer;
  /** Added to the server's instructions for the model. */
  instructions: string;
  /** Whether a root of the client's is one that the server can see. */
  isVisible(uri: string): boolean;
  /** Hears of the event of the only call that the server is working on, or that there is no such one. */
  working(seq: number | undefined): void;
  /** Settles once what the server has done so far is in the log. */
  flush?(): unknown;
  /** Gets what the server printed that is no message. */
  stray(line: string): void;
}

/** Settles once the reader has taken it, or has gone. */
const send = ({ to }: Peer, text: string) => new Promise<void>((done) => to.write(`${text}\n`, () => done()));

export class StdioRelay {
  readonly #options: RelayOptions;
  readonly #gate: McpGate;
  /** The client's requests that the server has yet to answer, with the events that allowed them. */
  readonly #open = new Map<Id, number | undefined>();
  readonly #deciding = new Set<Promise<void>>();
  readonly #over = new AbortController();
  readonly #ownId = `cofferdam-${randomUUID()}`;
  #pages = 0;
  #onPage: ((result?: JsonObject) => void) | undefined;
  #listing: Promise<void> | undefined;

  constructor(options: RelayOptions) {
    this.#options = options;
    this.#gate = options.gate;
    setMaxListeners(0, this.#over.signal);
  }

  /** Whether the client still waits for something. */
  get busy(): boolean {
    return this.#open.size + this.#deciding.size > 0;
  }

  /** Settles once the client has closed its end. What was held is withdrawn, and the server's input is then closed. */
  async fromClient(): Promise<void> {
    const { client, server } = this.#options;
    for await (const line of linesOf(client.from)) {
      const message = Buffer.isBuffer(line) ? readMessage(line, "client") : line;
      if ("problem" in message) {
        const error = this.#gate.reject(message, "client");
        await send(message.isResponse ? server : client, error);
      } else await this.#inTurn(this.#toServer(message), server);
    }
    const end = async () => {
      // A script may close its end right after its last call, which is then still waiting for the list of tools.
      while (this.#listing) await this.#listing.then(() => setImmediate());
      this.#over.abort();
      server.to.end();
    };
    void end();
  }

  /** Settles once the server's output has ended. */
  async fromServer(): Promise<void> {
    const { client, server, stray, flush } = this.#options;
    try {
      for await (const line of linesOf(server.from)) {
        const message = Buffer.isBuffer(line) ? readMessage(line, "server") : line;
        if (!("problem" in message)) {
          if (message.method === undefined && this.#cause !== undefined) await flush?.();
          await this.#inTurn(this.#toClient(message), client);
          continue;
        }
        const error = this.#gate.reject(message, "server", this.#cause);
        if (message.id === undefined) stray(Buffer.isBuffer(line) ? line.toString("utf8", 0, 2048) : message.problem);
        else if (!message.isResponse) this.#answerServer(error);
        else if (!this.#answered(message.id)) await send(client, error);
      }
    } finally {
      this.#over.abort();
      this.#onPage?.();
    }
  }

  /** Messages keep their order, and wait for a slow reader. One that is held is passed by. */
  async #inTurn(handling: Promise<void>, receiver: Peer): Promise<void> {
    const task = handling.finally(() => this.#deciding.delete(task));
    this.#deciding.add(task);
    await Promise.race([task, setImmediate()]);
    if (receiver.to.writableNeedDrain) await new Promise((done) => receiver.to.write("", done));
  }

  /** It never waits, since a server that is writing may not be reading. One that never reads loses these. */
  #answerServer(text: string): void {
    const { server } = this.#options;
    if (server.to.writableLength < 2 * MOST.bytes) void send(server, text);
  }

  get #cause(): number | undefined {
    const calls = [...this.#open.values()].filter((seq) => seq !== undefined);
    return calls.length === 1 ? calls[0] : undefined;
  }

  /** Gives whether the request was the gate's own. */
  #answered(id: unknown, result?: JsonObject): boolean {
    if (id === `${this.#ownId}-${this.#pages}`) this.#onPage?.(result);
    if (this.#open.delete(id as Id)) this.#options.working(this.#cause);
    return typeof id === "string" && id.startsWith(this.#ownId);
  }

  async #toServer(message: Message): Promise<void> {
    const { client, server, working, isVisible } = this.#options;
    const outcome = await this.#gate.admit(message, {
      trusted: true,
      signal: this.#over.signal,
      notify: (text) => send(client, text),
      list: () => {
        this.#listing ??= this.#list(message).finally(() => {
          this.#listing = undefined;
        });
        return this.#listing;
      },
    });
    if (!outcome.allowed) return void (outcome.reply && send(client, outcome.reply));
    if (message.method === "notifications/cancelled") this.#answered(message.params.requestId);
    if (isRequest(message)) {
      this.#open.set(message.id, outcome.seq);
      working(this.#cause);
    }
    void send(server, withVisibleRoots(message, isVisible));
    if (outcome.listChanged) void send(client, LIST_CHANGED);
  }

  /** Asks for every page, in the terms of the call that needs it. `screen` takes each in. */
  async #list(call: Message): Promise<void> {
    const meta = Object.entries(metaOf(call)).filter(([key]) => key.startsWith("io.modelcontextprotocol/"));
    const _meta = meta.length > 0 ? Object.fromEntries(meta) : undefined;
    const { catalog } = this.#gate;
    let { epoch } = catalog;
    let cursor: unknown;
    for (let page = 0; page < MOST_PAGES && !this.#over.signal.aborted; page++) {
      const id = `${this.#ownId}-${++this.#pages}`;
      const result = await new Promise<JsonObject | undefined>((resolve) => {
        this.#onPage = resolve;
        void send(this.#options.server, write({ id, method: "tools/list", params: { cursor, _meta } }));
      });
      if (!result) return;
      // Pages from before a change do not count.
      const outdated = cursor !== undefined && epoch !== catalog.epoch;
      epoch = catalog.epoch;
      cursor = outdated ? undefined : result.nextCursor || undefined;
      if (!outdated && !cursor) return catalog.forgetStale();
    }
  }

  async #toClient(given: Message): Promise<void> {
    const { client, instructions } = this.#options;
    const parent = (given.method === undefined && this.#open.get(given.id as Id)) || this.#cause;
    let message = this.#gate.screen(given, parent);
    if (!message) return;
    const { id, method, params, result } = message;
    if (method === "notifications/cancelled") this.#gate.withdraw(SERVER, params.requestId);
    if (method === undefined && this.#answered(id, result)) return;
    const requests = requestsIn(message);
    if (requests.length > 0) {
      const origin = { parent, signal: this.#over.signal, session: method && SERVER };
      const outcome = await admitRequests(this.#gate, message, requests, origin);
      if (!outcome.allowed) {
        if (outcome.reply) void (method ? this.#answerServer(outcome.reply) : send(client, outcome.reply));
        return;
      }
    } else if (result?.capabilities && (result.protocolVersion || result.supportedVersions)) {
      const own = typeof result.instructions === "string" ? `${result.instructions}\n\n` : "";
      message = withResult(message, { ...result, instructions: own + instructions });
    }
    void send(client, message.text);
  }
}
