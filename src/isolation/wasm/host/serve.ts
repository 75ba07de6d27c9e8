/** The host's end of the guest's protocol, for one job at a time. A runtime cannot yield, so all of this blocks. */
import { read } from "node:fs";
import { promisify } from "node:util";
import {
  EMPTY,
  encodeFrame,
  Frame,
  frameReader,
  LARGEST_CHUNK,
  LARGEST_REQUEST,
  numbers,
  WINDOW,
} from "../../frames.ts";
import { attempt, Failure, type Job, standardStreams } from "./job.ts";

/** The inverse of `encodeWords`. */
function decodeWords(list: Buffer): string[] {
  const words: string[] = [];
  for (let at = 4; at < list.length; at += list.readUInt32LE(at) + 5) {
    words.push(list.toString("utf8", at + 4, at + 4 + list.readUInt32LE(at)));
  }
  return words;
}

class FramedJob implements Job {
  readonly id: number;
  readonly cwd: string;
  readonly argv: string[];
  readonly env: Record<string, string>;
  readonly #input: Buffer[] = [];
  readonly #credit = new Map<number, number>([
    [Frame.output, WINDOW],
    [Frame.errors, WINDOW],
  ]);
  readonly #wait: () => void;

  constructor(id: number, request: Buffer, wait: () => void) {
    const [cwd = "/", , , , count, ...rest] = decodeWords(request);
    this.id = id;
    this.cwd = cwd;
    this.argv = rest.splice(0, Number(count));
    this.env = Object.fromEntries(rest.map((variable) => variable.split(/=(.*)/s, 2)));
    this.#wait = wait;
  }

  receive(type: number, payload: Buffer): void {
    if (type === Frame.input) this.#input.push(payload);
    if (type === Frame.credit) this.#adjust(payload.readUInt32LE(0), payload.readUInt32LE(4));
  }

  read(): Buffer {
    while (this.#input.length === 0) this.#wait();
    const [chunk = EMPTY] = this.#input;
    if (chunk.length === 0) return chunk;
    this.#input.shift();
    this.#send(Frame.credit, numbers(Frame.input, chunk.length));
    return chunk;
  }

  write(stream: 1 | 2, bytes: Uint8Array): void {
    const type = stream === 1 ? Frame.output : Frame.errors;
    for (let at = 0; at < bytes.length; ) {
      while (this.#adjust(type, 0) === 0) this.#wait();
      const part = bytes.subarray(at, at + Math.min(this.#adjust(type, 0), LARGEST_CHUNK));
      this.#adjust(type, -part.length);
      this.#send(type, Buffer.from(part));
      at += part.length;
    }
  }

  #adjust(type: number, change: number): number {
    const credit = (this.#credit.get(type) ?? 0) + change;
    this.#credit.set(type, credit);
    return credit;
  }

  #send(type: number, payload: Buffer): void {
    standardStreams.write(1, encodeFrame(type, this.id, payload));
  }
}

export interface Engine {
  run(job: Job): Promise<number>;
  /** Whether the last job left the process fit for another. */
  readonly reusable: boolean;
  /** Gets ready for the next job, while the supervisor is busy with the last one's end. */
  reset(): Promise<void>;
}

function enter(directory: string): void {
  try {
    process.chdir(directory);
  } catch {
    throw new Failure(126, `${directory}: no such directory`);
  }
}

export async function serve(engine: Engine): Promise<never> {
  let job: FramedJob | undefined;
  const feed = frameReader(LARGEST_REQUEST, (type, id, payload) => {
    if (type === Frame.spawn) job = new FramedJob(id, payload, () => take(standardStreams.read()));
    else if (id === job?.id) job.receive(type, payload);
  });
  const take = (chunk: Buffer) => (chunk.length > 0 ? feed(chunk) : process.exit());
  const buffer = Buffer.allocUnsafe(LARGEST_CHUNK);
  for (;;) {
    await engine.reset();
    // This wait does not block, so that a kept connection that its server closes meanwhile is not used again.
    while (!job) {
      const { bytesRead } = await promisify(read)(0, buffer, 0, buffer.length, null);
      take(Buffer.from(buffer.subarray(0, bytesRead)));
    }
    const current: FramedJob = job;
    const code = await attempt(current, () => {
      enter(current.cwd);
      return engine.run(current);
    });
    job = undefined;
    if (!engine.reusable) process.exit(code);
    const frames = [encodeFrame(Frame.ready, 0, EMPTY), encodeFrame(Frame.exit, current.id, numbers(code))];
    standardStreams.write(1, Buffer.concat(frames));
  }
}
