/** What the helper's recorder says of a workload. native/record/record.h has the same layout. */
import type { Duplex } from "node:stream";
import { fields } from "../bytes.ts";
import { messageOf } from "../errors.ts";
import { frameReader } from "./frames.ts";

const KINDS = [
  /** `number` is the new image. The texts are the directory, and then the arguments. */
  "started",
  /** A call that is not on the allowlist: its errno or 0, its name, and for a socket its family and protocol. */
  "called",
  /** The errno, the path if it is known, and the call's name. */
  "refusedWrite",
  /** A hidden path. The errno is 0 if something stands in for the file. */
  "sought",
  /** A watched path. */
  "opened",
  /** The port and the address. */
  "connecting",
  /** So many could not be described. */
  "lost",
  /** A watched path that was read, as the host's kernel saw it. No process is named. */
  "touched",
  /** Answers so many flushes. */
  "mark",
  /** A watched path for which there will be no `touched`. */
  "unwatched",
] as const;
const LARGEST = 1 << 15;
/** Keeping each byte that is not UTF-8 is too slow for a flood of records larger than this. */
const MOST_EXACT = 1024;
/** Past this, a recorder that is busy with something slow is not waited for. */
const FLUSH_WITHIN_MS = 250;

/** All of it is the workload's to influence, and in a microVM all of it is the guest's word. */
export interface Observation {
  kind: (typeof KINDS)[number];
  /** As the workload sees it. */
  pid: number;
  /** The channel's request that the process descends from. */
  request: number;
  /** Stands for the last exec by the process or an ancestor. It is 0 while the guest's own code runs. */
  image: number;
  number: number;
  /** Empty where the tier does not say. */
  program: string;
  texts: string[];
}

/** What to record, and who hears of it. */
export interface Recording {
  /** Without it, only reads of watched files are seen. */
  calls: boolean;
  /** Absolute paths inside. */
  hidden: string[];
  watched: string[];
  observe(observation: Observation): void;
}

/** Each path, followed by what it is. */
export function pathPairs(recording: Recording | undefined): string[] {
  return (["hidden", "watched"] as const).flatMap((list) => recording?.[list].flatMap((path) => [path, list]) ?? []);
}

export class Records {
  /** Settles once the last record has been heard. */
  readonly ended: Promise<void>;
  readonly #stream: Duplex;
  readonly #recording: Recording | undefined;
  readonly #flushes: (() => void)[] = [];

  constructor(stream: Duplex, recording: Recording | undefined, violation: (reason: string) => void) {
    this.#stream = stream.on("error", () => {});
    this.#recording = recording;
    this.ended = new Promise((resolve) => stream.once("end", resolve).once("close", resolve));
    this.ended.then(() => this.#settle(Infinity));
    const feed = frameReader(LARGEST, (type, pid, payload) => {
      if (payload.length < 12) throw new RangeError("a record is cut short");
      const [kind, number] = [KINDS[type], payload.readUInt32LE(8)];
      if (!kind) throw new RangeError(`a record of kind ${type}`);
      if (kind === "mark") return this.#settle(number);
      const bytes = payload.subarray(12);
      const [program = "", ...texts] = bytes.length > MOST_EXACT ? `${bytes}`.split("\0").slice(0, -1) : fields(bytes);
      const [request, image] = [payload.readUInt32LE(0), payload.readUInt32LE(4)];
      recording?.observe({ kind, pid, request, image, number, program, texts });
    });
    stream.on("data", (chunk: Buffer) => {
      try {
        feed(chunk);
      } catch (error) {
        violation(messageOf(error));
      }
      // One chunk for each turn of the event loop, so that a flood slows the workload and nothing else.
      stream.pause();
      setImmediate(() => stream.resume());
    });
  }

  /** Settles once all that the workload has done so far has been heard. */
  readonly flush = (): Promise<void> =>
    new Promise((resolve) => {
      if (!this.#stream.writable || this.#stream.readableEnded) return resolve();
      const timer = setTimeout(resolve, FLUSH_WITHIN_MS);
      this.#flushes.push(() => resolve(clearTimeout(timer)));
      this.#stream.write("?");
    });

  /** The sandbox ended while we were not reading, and its last records with it. */
  cutShort(): void {
    this.#recording?.observe({ kind: "lost", pid: 0, request: 0, image: 0, number: 1, program: "", texts: [] });
  }

  #settle(count: number): void {
    for (const settle of this.#flushes.splice(0, count)) settle();
  }
}
