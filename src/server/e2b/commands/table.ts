/** The commands that run in a sandbox. They belong to it, not to the request that started them. */

import type { Readable } from "node:stream";
import * as z from "zod/mini";
import type { Labelled } from "../../../sandbox/programs/direct.ts";
import { filterTerminal } from "../../../sandbox/programs/terminal-filter.ts";
import { GATE, type Sandbox } from "../../../sandbox/sandbox.ts";
import type { SpawnOptions } from "../../../sandbox/types.ts";
import { hold, PER_PIECE, type Source } from "../../allowance.ts";
import { ServerError } from "../../errors.ts";
import type { Stream } from "../rpc.ts";
import { gone } from "../target.ts";

const MOST_COMMANDS = 4096;
const MOST_UNREAD_INPUT = 64 * 1024 ** 2;
const LARGEST_LABEL = 32_000;
/** Time for a shell on a busy machine to pass a hang-up on, which gVisor does not do for it. */
const HANG_UP_MS = 2000;
const SIGNALS = { SIGKILL: [137, "killed"], SIGTERM: [143, "terminated"] } as const;

const noteSchema = z.object({
  config: z.object({
    cmd: z.string(),
    args: z.array(z.string()),
    envs: z.record(z.string(), z.string()),
    cwd: z.optional(z.string()),
  }),
  tag: z.optional(z.string()),
  input: z.enum(["pty", "stdin", "none"]),
});

/** What `list` tells. The guest keeps a copy, so that it is still known after a pause, a snapshot or a fork. */
export type Note = z.output<typeof noteSchema>;

function abridge(note: Note): Note {
  if (Buffer.byteLength(JSON.stringify(note)) <= LARGEST_LABEL) return note;
  const cut = (word: string) => (word.length > 500 ? `${word.slice(0, 500)}…` : word);
  const { cmd, args, cwd } = note.config;
  return { ...note, config: { cmd: cut(cmd), args: args.slice(0, 8).map(cut), envs: {}, cwd: cwd && cut(cwd) } };
}

function readNote(label: string): Note | undefined {
  try {
    return noteSchema.parse(JSON.parse(label));
  } catch {
    return undefined;
  }
}

export class Command {
  readonly pid: number;
  readonly note: Note;
  readonly child: Labelled;
  readonly #streams = new Set<Stream>();
  #signal: keyof typeof SIGNALS | undefined;

  constructor(box: Sandbox, child: Labelled, pid: number, note: Note, first?: Stream) {
    this.pid = pid;
    this.note = note;
    this.child = child;
    if (first) this.attach(first);
    if (note.input === "none") child.stdin.end();
    const isTerminal = note.input === "pty";
    const outputs = [
      isTerminal ? this.#relay("pty", child.stdout.pipe(filterTerminal())) : this.#relay("stdout", child.stdout),
      this.#relay("stderr", child.stderr),
    ];
    // When a sandbox ends, its programs are given an exit code that none of them chose.
    const exit = child.exited.then((code) => (box[GATE].isOver() ? undefined : code));
    void Promise.all([exit, ...outputs]).then(async ([code]) => {
      const error = code === undefined ? await gone(box) : undefined;
      if (code !== undefined) this.#send({ end: this.#ending(code) });
      for (const stream of this.#streams) stream.end(error);
    });
  }

  attach(stream: Stream): void {
    this.#streams.add(stream);
    stream.send({ event: { start: { pid: this.pid } } });
    void stream.closed.then(() => this.#streams.delete(stream));
  }

  signal(signal: keyof typeof SIGNALS): void {
    this.#signal = signal;
    // A shell's jobs have process groups of their own, and it passes a hang-up on to them.
    const hangsUp = signal === "SIGKILL" && this.note.input === "pty";
    this.child.kill(hangsUp ? "SIGHUP" : signal);
    if (hangsUp) setTimeout(() => this.child.kill(signal), HANG_UP_MS).unref();
  }

  #send(event: object): void {
    for (const stream of this.#streams) stream.send({ event });
  }

  /** The slowest client sets the pace, so the program waits and nothing piles up here. With no client, output is dropped. */
  async #relay(name: string, output: Readable): Promise<void> {
    for await (const chunk of output) {
      if (this.#streams.size === 0) continue;
      this.#send({ data: { [name]: chunk.toString("base64") } });
      for (const stream of this.#streams) await stream.drained();
    }
  }

  #ending(exitCode: number) {
    const [code, word] = this.#signal ? SIGNALS[this.#signal] : [];
    const isHungUp = this.#signal === "SIGKILL" && this.note.input === "pty";
    if (exitCode === code || isHungUp) return { exitCode: -1, status: `signal: ${word}`, error: `signal: ${word}` };
    const status = `exit status ${exitCode}`;
    return { exitCode, exited: true, status, error: exitCode === 0 ? undefined : status };
  }
}

const tables = new WeakMap<Sandbox, Table>();

export class Table {
  readonly #box: Sandbox;
  readonly #running = new Set<Command>();
  #adopted: Promise<void> | undefined;

  private constructor(box: Sandbox) {
    this.#box = box;
  }

  static of(box: Sandbox): Table {
    const table = tables.get(box) ?? new Table(box);
    tables.set(box, table);
    return table;
  }

  async start(note: Note, options: SpawnOptions, stream: Stream): Promise<Command> {
    if (this.#running.size >= MOST_COMMANDS) throw new ServerError(429, `${MOST_COMMANDS} commands run already`);
    const kept = abridge(note);
    const child = this.#box.direct.spawn([note.config.cmd, ...note.config.args], options, JSON.stringify(kept));
    const started = await child.started;
    if (started) return this.#add(child, started.pid, kept, stream);
    if (this.#box[GATE].isOver()) throw await gone(this.#box);
    throw new ServerError(409, "the sandbox cannot start another process; end some of those that run");
  }

  #add(child: Labelled, pid: number, note: Note, stream?: Stream): Command {
    const command = new Command(this.#box, child, pid, note, stream);
    this.#running.add(command);
    void child.exited.then(() => this.#running.delete(command));
    return command;
  }

  async #adopt(): Promise<void> {
    for (let count = 0; count < MOST_COMMANDS; count++) {
      const child = this.#box.direct.adopt();
      const started = await child.started;
      const note = started && readNote(started.label);
      if (!note) return;
      this.#add(child, started.pid, note);
    }
  }

  /** With those that were running when the sandbox's memory was saved. */
  async list(): Promise<Command[]> {
    this.#adopted ??= this.#adopt();
    await this.#adopted;
    return [...this.#running].sort((one, other) => one.pid - other.pid);
  }

  async find({ pid, tag }: { pid?: number; tag?: string }): Promise<Command> {
    const matches = (command: Command) => (pid === undefined ? command.note.tag === tag : command.pid === pid);
    const found = [...this.#running].find(matches) ?? (await this.list()).find(matches);
    if (found) return found;
    throw new ServerError(404, `no command runs with ${pid === undefined ? "that tag" : `the pid ${pid}`}`);
  }

  /** Settles once the sandbox has room for it. What a client gave up waiting for is still delivered, so it counts. */
  write({ child }: Command, data: Buffer, share: Source): Promise<void> {
    const unread = [...this.#running].reduce((total, each) => total + each.child.stdin.writableLength, 0);
    if (unread > MOST_UNREAD_INPUT) throw new ServerError(429, "the sandbox's commands have 64MiB of unread input");
    if (child.stdin.writableEnded) {
      throw new ServerError(409, "the command's stdin is closed\n  Start it with stdin: true to send it input.");
    }
    const release = hold(share, PER_PIECE + data.length);
    return new Promise((resolve) => child.stdin.write(data, () => resolve(release())));
  }
}
