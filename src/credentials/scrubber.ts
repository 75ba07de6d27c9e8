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
const UNMISTAKABLE_LENGTH = 12;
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

  add(secret: string): void {
    if (secret === "" || this.#bySecret.has(secret)) return;
    this.#bySecret.set(secret, needlesOf(secret));
    this.needles = [...this.#bySecret.values()].flat();
  }

  /** A short one is passed over: ordinary words would be taken for it. */
  occurIn(text: string): boolean {
    return [...this.#bySecret.keys()].some((secret) => secret.length >= UNMISTAKABLE_LENGTH && text.includes(secret));
  }

  /** For a value that no longer opens anything. Each one kept costs a search of every response. */
  forget(secret: string): void {
    this.#bySecret.delete(secret);
    this.needles = [...this.#bySecret.values()].flat();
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

function scrubStream(current: () => Needle[]): Transform {
  let held: Buffer = Buffer.alloc(0);
  let heldBlanked = held;
  /** How much of `held` has gone out already. It is kept to recognise what follows. */
  let sent = 0;
  let timer: NodeJS.Timeout | undefined;
  const release = () => {
    if (heldBlanked.length > sent) stream.push(heldBlanked.subarray(sent));
    sent = heldBlanked.length;
  };
  const stream = new Transform({
    transform(chunk: Buffer, _encoding, done) {
      clearTimeout(timer);
      const needles = current();
      const data = held.length > 0 ? Buffer.concat([held, chunk]) : chunk;
      const output = blankAll(
        data,
        needles,
        held.equals(heldBlanked) ? undefined : Buffer.concat([heldBlanked, chunk]),
      );
      const cut = needles.reduce((least, needle) => Math.min(least, startOfDoubt(data, needle)), data.length);
      const ready = output.subarray(sent, cut);
      [held, heldBlanked] = [Buffer.from(data.subarray(cut)), Buffer.from(output.subarray(cut))];
      sent = Math.max(0, sent - cut);
      if (held.length > sent && needles.every(({ lead }) => held.length < lead))
        timer = setTimeout(release, PATIENCE_MS).unref();
      done(null, ready.length > 0 ? ready : undefined);
    },
    flush(done) {
      clearTimeout(timer);
      release();
      done();
    },
  });
  return stream;
}

/** Covers values that are added later too, since a credential can be refreshed while a response streams. */
export function createScrubber(covered: readonly Secrets[]): Scrubber {
  const current = () => covered.flatMap(({ needles }) => needles);
  return {
    text(value) {
      const found = current().filter(({ text }) => value.includes(text));
      return found.length > 0 ? blankAll(Buffer.from(value, "latin1"), found).toString("latin1") : value;
    },
    stream: () => scrubStream(current),
  };
}
