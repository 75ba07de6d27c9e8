import { Transform } from "node:stream";
import type { Scrubber } from "../policy/ports.ts";
import { echoesOf } from "./echoes.ts";
import { startsInPublic } from "./placeholder.ts";

/**
 * A workload can have guesses echoed and watch which are delayed. So only what is public of a secret may decide whether
 * the end of a chunk is held back. In every spelling, this many bytes come from its first three characters alone.
 */
const PUBLIC_LEAD = 3;
/** Much ordinary text ends in a byte or two of a public lead. Those tell nothing, and go out after this long. */
const PATIENCE_MS = 100;
/** Ordinary words would be taken for a shorter value. */
const UNMISTAKABLE_LENGTH = 12;
const NOTHING = Buffer.alloc(0);
const TOKEN = /^[\w+/=.~%\\-]+$/;
const bytesLike = (pattern: RegExp) =>
  Array.from({ length: 256 }, (_, byte) => pattern.test(String.fromCharCode(byte)));
const TOKEN_BYTES = bytesLike(TOKEN);
const LINE_BYTES = bytesLike(/[^\r\n]/);

/** One spelling of a secret. */
interface Needle {
  bytes: Buffer;
  /** The bytes as a header holds them. */
  text: string;
  blank: string;
  /** How many of its first bytes are public. */
  lead: number;
  /** By byte: whether a secret of its kind could hold it. */
  alphabet: readonly boolean[];
}

function needlesOf(secret: string): Needle[] {
  const lead = startsInPublic(secret) ? PUBLIC_LEAD : 0;
  return [...echoesOf(secret)].map(([spelling, blank]) => {
    const bytes = Buffer.from(spelling);
    const alphabet = TOKEN.test(spelling) ? TOKEN_BYTES : LINE_BYTES;
    return { bytes, text: bytes.toString("latin1"), blank, lead, alphabet };
  });
}

/** Every value that one credential has had. */
export class Secrets {
  readonly #bySecret = new Map<string, Needle[]>();
  needles: readonly Needle[] = [];
  /** Only the values that are too long to be ordinary words. */
  readonly unmistakable: { needles: readonly Needle[] } = { needles: [] };

  constructor(...secrets: string[]) {
    for (const secret of secrets) this.add(secret);
  }

  add(secret: string): void {
    if (secret === "" || this.#bySecret.has(secret)) return;
    this.#bySecret.set(secret, needlesOf(secret));
    this.#gather();
  }

  /** A short one is passed over. */
  occurIn(text: string): boolean {
    return [...this.#bySecret.keys()].some((secret) => secret.length >= UNMISTAKABLE_LENGTH && text.includes(secret));
  }

  /** For a value that no longer opens anything. Each one kept costs a search of every response. */
  forget(secret: string): void {
    this.#bySecret.delete(secret);
    this.#gather();
  }

  #gather(): void {
    const all = [...this.#bySecret];
    this.needles = all.flatMap(([, needles]) => needles);
    this.unmistakable.needles = all.flatMap(([{ length }, needles]) => (length >= UNMISTAKABLE_LENGTH ? needles : []));
  }
}

/** Searches the original, so that blanking one secret cannot hide another that overlaps it. Copies only on a find. */
function blankAll(original: Buffer, needles: readonly Needle[], blanked?: Buffer): Buffer {
  let output = blanked;
  for (const { bytes, blank } of needles) {
    for (let at = original.indexOf(bytes); at >= 0; at = original.indexOf(bytes, at + 1)) {
      output ??= Buffer.from(original);
      output.fill(blank, at, at + bytes.length);
    }
  }
  return output ?? original;
}

/** Where the end of `data` that could begin this needle starts. */
function startOfDoubt(data: Buffer, { bytes, lead, alphabet }: Needle): number {
  let start = data.length;
  while (start > 0 && data.length - start < bytes.length - 1 && alphabet[data[start - 1] ?? 0]) start--;
  for (; lead > 0 && start < data.length; start++) {
    const length = Math.min(lead, data.length - start);
    if (data[start] === bytes[0] && data.compare(bytes, 0, length, start, start + length) === 0) break;
  }
  return start;
}

/** Blanks bytes that come in pieces, and holds back an end that could begin a secret. */
class Blanker {
  readonly #current: () => Needle[];
  #held: Buffer = NOTHING;
  #heldBlanked = this.#held;
  /** How much of what is held has gone out already. It is kept to recognise what follows. */
  #sent = 0;

  constructor(current: () => Needle[]) {
    this.#current = current;
  }

  /** Whether bytes wait that are at most the start of a public lead. */
  get holdsOnlyPublic(): boolean {
    const { length } = this.#held;
    return length > this.#sent && this.#current().every(({ lead }) => length < lead);
  }

  /** Gives what is safe to pass on. After a `last` piece it starts anew. */
  take(piece: Buffer, last: boolean): Buffer {
    const [needles, held] = [this.#current(), this.#held];
    const data = held.length > 0 ? Buffer.concat([held, piece]) : piece;
    const begun = held.equals(this.#heldBlanked) ? undefined : Buffer.concat([this.#heldBlanked, piece]);
    const output = blankAll(data, needles, begun);
    let cut = data.length;
    if (!last) for (const needle of needles) cut = Math.min(cut, startOfDoubt(data, needle));
    const ready = output.subarray(this.#sent, cut);
    const rest = (bytes: Buffer) => (cut < bytes.length ? Buffer.from(bytes.subarray(cut)) : NOTHING);
    [this.#held, this.#heldBlanked] = [rest(data), rest(output)];
    this.#sent = Math.max(0, this.#sent - cut);
    return ready;
  }

  release(): Buffer {
    const ready = this.#heldBlanked.subarray(this.#sent);
    this.#sent = this.#heldBlanked.length;
    return ready;
  }
}

function scrubStream(blanker: Blanker): Transform {
  let timer: NodeJS.Timeout | undefined;
  return new Transform({
    transform(chunk: Buffer, _encoding, done) {
      clearTimeout(timer);
      const ready = blanker.take(chunk, false);
      if (blanker.holdsOnlyPublic) timer = setTimeout(() => this.push(blanker.release()), PATIENCE_MS).unref();
      done(null, ready.length > 0 ? ready : undefined);
    },
    flush(done) {
      clearTimeout(timer);
      const ready = blanker.release();
      done(null, ready.length > 0 ? ready : undefined);
    },
  });
}

/** Covers values that are added later too, since a credential can be refreshed while a response streams. */
export function createScrubber(covered: readonly Pick<Secrets, "needles">[]): Scrubber {
  const current = () => covered.flatMap(({ needles }) => needles);
  return {
    text(value) {
      const found = current().filter(({ text }) => value.includes(text));
      return found.length > 0 ? blankAll(Buffer.from(value, "latin1"), found).toString("latin1") : value;
    },
    stream: () => scrubStream(new Blanker(current)),
    messages() {
      const blanker = new Blanker(current);
      return (piece, last) => blanker.take(piece, last);
    },
  };
}

/** Text of any characters, with each value blanked in any of its spellings. */
export function mask(text: string, covered: readonly Secrets[]): string {
  const bytes = Buffer.from(text).toString("latin1");
  const blanked = createScrubber(covered).text(bytes);
  return blanked === bytes ? text : Buffer.from(blanked, "latin1").toString();
}
