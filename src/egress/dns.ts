/** The sandbox's resolver. It makes every answer up, so no query can carry a byte out. */
import type { Socket } from "node:net";
import { type Answer, type DecodedPacket, decode, encode, type Question } from "dns-packet";
import type { Recorder } from "../evidence/events.ts";
import { canonicalHost, isLocalhost } from "../policy/egress/host.ts";
import type { WatchPort } from "../policy/ports.ts";
import type { Access } from "./access.ts";
import type { NameTable } from "./names.ts";

export const RESOLVER_ADDRESS = "198.18.0.1";

const TTL_SECONDS = 60;
const MAX_QUERY = 1232;
const [RECURSION_DESIRED, RECURSION_AVAILABLE] = [0x100, 0x80];
const [FORMAT_ERROR, SERVER_FAILURE, NO_SUCH_NAME] = [1, 2, 3];
/** One look-up asks for these side by side. The last is the HTTPS record. */
const ASKED_TOGETHER = ["A", "AAAA", "UNKNOWN_65"];

export class Resolver {
  readonly #names: NameTable;
  readonly #access: Access;
  readonly #record: Recorder;
  readonly #watch: WatchPort | undefined;

  constructor(names: NameTable, access: Access, record: Recorder, watch: WatchPort | undefined) {
    this.#names = names;
    this.#access = access;
    this.#record = record;
    this.#watch = watch;
  }

  /** Undefined for what deserves no reply. */
  resolve(query: Buffer, parent?: number): Buffer | undefined {
    if (query.length < 12 || query.readUInt8(2) & 0x80) return undefined;
    const reply = (code: number, questions: Question[] = [], answers: Answer[] = []) => {
      const flags = (query.readUInt16BE(2) & RECURSION_DESIRED) | RECURSION_AVAILABLE | code;
      return encode({ type: "response", id: query.readUInt16BE(0), flags, questions, answers });
    };
    const question = questionOf(query);
    const questions = question ? [question] : [];
    try {
      if (!question) {
        this.#record({ type: "dns", parent, decision: "deny", target: "(malformed)", reason: "it is no DNS query" });
        return reply(FORMAT_ERROR);
      }
      const answers = this.#answer(question, parent);
      return reply(answers ? 0 : NO_SUCH_NAME, questions, answers);
    } catch {
      // What cannot be logged is not answered.
      return reply(SERVER_FAILURE, questions);
    }
  }

  /** DNS over TCP. It reads no faster than the client takes the replies. */
  async serve(socket: Socket): Promise<void> {
    let pending = Buffer.alloc(0);
    for await (const chunk of socket.iterator({ destroyOnReturn: false })) {
      pending = Buffer.concat([pending, chunk]);
      while (pending.length >= 2 && pending.length >= 2 + pending.readUInt16BE(0)) {
        const end = 2 + pending.readUInt16BE(0);
        const reply = this.resolve(pending.subarray(2, end));
        if (!reply || socket.destroyed) return void socket.destroy();
        pending = pending.subarray(end);
        const framed = Buffer.concat([Buffer.of(reply.length >> 8, reply.length & 255), reply]);
        await new Promise((written) => socket.write(framed, () => setImmediate(written)));
      }
    }
    socket.end();
  }

  /** Undefined where there is no such name. */
  #answer({ name, type }: Question, parent?: number): Answer[] | undefined {
    const stopped = this.#watch?.name(name);
    if (stopped) {
      this.#record({ type: "dns", parent, decision: "deny", target: name, reason: stopped.refused });
      return undefined;
    }
    const host = canonicalHost(name);
    if (!host) {
      this.#record({ type: "dns", parent, decision: "deny", target: name, reason: "it is no host name" });
      return undefined;
    }
    const address = (data: string): Answer[] => (type === "A" ? [{ type, name, ttl: TTL_SECONDS, data }] : []);
    if (isLocalhost(host)) return address("127.0.0.1");
    if (type === "PTR") {
      const known = this.#names.at(host.replace(/^(\d+)\.(\d+)\.(\d+)\.(\d+)\.in-addr\.arpa$/, "$4.$3.$2.$1"));
      if (known) return [{ type, name, ttl: TTL_SECONDS, data: known.host }];
      this.#record({ type: "dns", parent, decision: "deny", target: host, reason: "addresses are not looked up" });
      return undefined;
    }

    const entry = this.#names.enter(host);
    const { effect, reason } = this.#access.decideName(host);
    const allowed = effect === "allow";
    const sameLookUp = ASKED_TOGETHER.includes(type) && entry.asked.length > 0 && !entry.asked.includes(type);
    if (allowed !== entry.allowed || !(allowed || sameLookUp)) {
      entry.event = this.#record({ type: "dns", parent, decision: effect, target: host, reason });
      entry.cause = parent;
      entry.allowed = allowed;
      entry.asked = [];
    }
    if (!allowed && ASKED_TOGETHER.includes(type)) entry.asked.push(type);
    return address(entry.address);
  }
}

function questionOf(query: Buffer): Question | undefined {
  if (query.length > MAX_QUERY || query.readUInt8(2) & 0x78 || query.readUInt16BE(4) !== 1) return undefined;
  // Whatever follows the question is left unparsed.
  const head = Buffer.from(query).fill(0, 6, 12);
  try {
    const packet: DecodedPacket = decode(head);
    return packet.questions?.[0];
  } catch {
    return undefined;
  }
}
