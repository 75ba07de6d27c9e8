/** Moves one connection's bytes, in both directions and no faster than each side takes them. */
import { messageOf } from "../../errors.ts";
import type { DatabaseLogin } from "../../policy/credentials/postgres.ts";
import { Inbox } from "./inbox.ts";
import type { Judge } from "./judge.ts";
import { Problem } from "./problem.ts";
import type { Reader } from "./reader.ts";
import { Replies } from "./replies.ts";
import { Session } from "./session.ts";

/** A client is read this far past a message that waits, since only reading shows that it has left. */
const READ_AHEAD = 1024 * 1024;

export interface Tools {
  reader: Reader;
  judge: Judge;
  hasRoom(bytes: number): boolean;
}

export class Connection {
  readonly session: Session;
  readonly closed: Promise<void>;
  readonly #login: DatabaseLogin;
  readonly #tools: Tools;
  readonly #inbox: Inbox;
  readonly #replies: Replies;
  #outgoing: Buffer[] = [];
  #waiter: { condition(): boolean; resolve(): void } | undefined;
  #waiting = false;
  #over = false;

  constructor(login: DatabaseLogin, tools: Tools) {
    const { client, server, destination, database, user } = login;
    const { reader, judge, hasRoom } = tools;
    this.#login = login;
    this.#tools = tools;
    this.#inbox = new Inbox(hasRoom);
    this.session = new Session(
      {
        hasRoom,
        database: `${database} at ${destination.host}:${destination.port}, as ${user}`,
        send: (bytes) => void this.#outgoing.push(bytes),
        until: (condition) => this.#until(condition),
      },
      reader,
      judge,
    );
    const { ledger } = this.session;
    this.#replies = new Replies({
      needs: (type) => ledger.needs(type),
      hear: (type, body) => ledger.hear(type, body),
      send: (bytes) => {
        const safe = login.scrub?.(bytes, this.#replies.between) ?? bytes;
        if (safe.length > 0 && !client.write(safe)) server.pause();
      },
    });
    this.closed = new Promise<void>((resolve) => (client.destroyed ? resolve() : client.once("close", resolve))).then(
      () => this.#stop(),
    );
    client.on("data", (chunk) => this.#fromClient(chunk)).on("drain", () => server.resume());
    server.on("data", (chunk) => this.#fromServer(chunk)).on("drain", () => this.#pump());
    client.once("end", () => this.#end()).resume();
    server.once("end", () => this.#end()).once("close", () => this.#end());
    if (server.resume().destroyed) this.#end();
  }

  /** The memory that it holds. */
  get size(): number {
    return this.#inbox.reserved + this.session.catalog.size + this.#login.server.writableLength;
  }

  #fromClient(chunk: Buffer): void {
    if (this.#over) return;
    try {
      this.#look(chunk);
      this.#inbox.push(chunk);
      this.#pump();
    } catch (error) {
      this.#fail(error);
    }
  }

  #look(piece: Buffer): void {
    const refusal = this.#login.look?.(piece);
    if (!refusal) return;
    this.#outgoing = [];
    throw new Problem("denied", refusal.refused);
  }

  #fromServer(chunk: Buffer): void {
    if (this.#over) return;
    try {
      this.#replies.push(chunk);
    } catch (error) {
      this.#fail(error);
    }
    if (this.#over || !this.#waiter?.condition()) return;
    this.#waiter.resolve();
    this.#waiter = undefined;
  }

  #until(condition: () => boolean): Promise<void> {
    this.#flush();
    return new Promise((resolve) => {
      if (this.#over) return;
      if (condition()) resolve();
      else this.#waiter = { condition, resolve };
    });
  }

  #pump(): void {
    const { client, server } = this.#login;
    try {
      while (!this.#waiting && !this.#over && !server.writableNeedDrain) {
        const message = this.#inbox.next();
        if (!message) break;
        const handled = this.session.handle(message);
        if (handled) this.#await(handled);
      }
    } catch (error) {
      this.#fail(error);
    }
    this.#flush();
    if ((this.#waiting || server.writableNeedDrain) && this.#inbox.size > READ_AHEAD) client.pause();
    else if (client.isPaused()) client.resume();
  }

  #await(handled: Promise<void>): void {
    this.#waiting = true;
    handled
      .then(() => {
        // The run may have been frozen in the meantime.
        this.#look(Buffer.alloc(0));
        this.#waiting = false;
        this.#pump();
      })
      .catch((error) => this.#fail(error));
  }

  #flush(): void {
    const outgoing = this.#outgoing;
    if (outgoing.length === 0) return;
    this.#outgoing = [];
    if (!this.#over) this.#login.server.write(outgoing.length === 1 ? outgoing[0] : Buffer.concat(outgoing));
  }

  #fail(error: unknown): void {
    if (this.#over) return;
    const problem = error instanceof Problem ? error : new Problem("protocol", messageOf(error));
    // What came before it was allowed, and is logged as such.
    this.#flush();
    try {
      this.#tools.judge.refused(problem);
    } catch {
      // A log that fails ends the run by itself.
    }
    if (this.#replies.between) this.#login.client.write(problem.toFrame("FATAL"));
    this.#end();
  }

  #end(): void {
    if (this.#over) return;
    this.#stop();
    const { client } = this.#login;
    client.end(() => client.destroy());
  }

  #stop(): void {
    this.#over = true;
    this.session.close();
    this.#tools.judge.flush();
  }
}
