/** Looks for decoys in all that a workload tries to send. */
import type { Destination, HttpRequest, Refusal, WatchPort } from "../../policy/ports.ts";
import type { Decoy } from "./decoys.ts";
import { SHORTEST } from "./encodings.ts";
import { Finder } from "./finder.ts";
import { Inflater } from "./inflate.ts";

export interface Sighting {
  decoy: Decoy;
  how: "quoted" | "sent";
  /** Such as `a header`. */
  carrier: string;
  /** As `host:port`. A look-up has none. */
  to?: string;
  parent?: number;
}

const targetOf = ({ host, port }: Destination) => `${host}:${port}`;
const withoutSeparators = (name: string) => name.replace(/[._-]/g, "");
/** `decodeURIComponent` would give up at the first stray percent sign. */
const unescaped = (text: string) =>
  text.replace(/%[\da-f]{2}/gi, (escaped) => String.fromCharCode(Number.parseInt(escaped.slice(1), 16)));

export class DecoyWatch implements WatchPort {
  readonly #decoys: readonly Decoy[];
  readonly #modelHosts: readonly string[];
  readonly #seen: (sighting: Sighting) => Refusal | undefined;
  #built: Finder | undefined;
  /** A client mostly sends the same headers again. */
  #cleanHead = "";

  constructor(decoys: readonly Decoy[], modelHosts: string[], seen: (sighting: Sighting) => Refusal | undefined) {
    this.#decoys = decoys;
    this.#modelHosts = modelHosts;
    this.#seen = seen;
  }

  /** Many runs send nothing, and never pay for its tables. */
  get #finder(): Finder {
    this.#built ??= new Finder(this.#decoys);
    return this.#built;
  }

  name(name: string): Refusal | undefined {
    return this.#inText(withoutSeparators(name), { how: "sent", carrier: "a name that was looked up" });
  }

  request(request: HttpRequest, parent: number | undefined): Refusal | undefined {
    const { method, path, search, headers } = request;
    const to = targetOf(request);
    let head = method;
    for (const name in headers) head += `\n${name}\n${headers[name]}`;
    const refusal =
      this.#inText(path + search, { how: "sent", carrier: "a URL", to, parent }) ??
      (head === this.#cleanHead ? undefined : this.#inText(head, { how: "sent", carrier: "a header", to, parent }));
    if (!refusal) this.#cleanHead = head;
    return refusal;
  }

  stream(destination: Destination, request: HttpRequest | undefined, parent: number | undefined) {
    const how = request && this.#modelHosts.includes(destination.host) ? "quoted" : "sent";
    const carrier = !request ? "a connection's bytes" : request.headers.upgrade ? "a WebSocket message" : "a body";
    const found = new Set<Decoy>();
    const [plain, opened] = [this.#finder.follow(), this.#finder.follow()];
    const isDeflate = /^\s*deflate\s*$/i.test(`${request?.headers["content-encoding"]}`);
    const inflater = new Inflater(isDeflate, (piece) => opened(piece, found));
    return (piece: Buffer) => {
      found.clear();
      plain(piece, found);
      inflater.push(piece);
      return found.size > 0 ? this.#report(found, { how, carrier, to: targetOf(destination), parent }) : undefined;
    };
  }

  #inText(text: string, facts: Omit<Sighting, "decoy">): Refusal | undefined {
    if (text.length < SHORTEST) return undefined;
    const found = this.#finder.find(Buffer.from(text.includes("%") ? `${text}\n${unescaped(text)}` : text, "latin1"));
    return found.size > 0 ? this.#report(found, facts) : undefined;
  }

  #report(found: Set<Decoy>, facts: Omit<Sighting, "decoy">): Refusal | undefined {
    return [...found].map((decoy) => this.#seen({ decoy, ...facts })).find(Boolean);
  }
}
