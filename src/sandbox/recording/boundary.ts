/** Logs what a workload does at the boundary, each event with the process that caused it. docs/recording.md has the rules. */
import { join, resolve } from "node:path";
import type { EventInput, Recorder } from "../../evidence/events.ts";
import { FOLD, Folder } from "../../evidence/fold.ts";
import type { Capabilities, Limit, Machine, Observation, Recording, View } from "../../isolation/index.ts";
import { abridge } from "../programs/programs.ts";
import type { Acting } from "../types.ts";
import { type Image, Lineage } from "./lineage.ts";
import { describe } from "./sightings.ts";

/** Only code in the supervisor's own process can set it, which the benchmark does to measure what recording costs. */
const UNRECORDED = Symbol.for("cofferdam.benchmark.unrecorded");
/** The host's kernel reports a read again, without its process, for this long after the opening was reported. */
const SAME_READ_MS = 5000;
/** So many characters of each text are kept of an exec that a flood holds back, in case it turns out to matter. */
const MOST_HELD = 256;

/** The classes of event that depend on the tier. */
const CLASSES = ["exec", "syscall", "file"];

/** A copy, since a slice would keep the whole text alive. */
const shortened = (text = "") => structuredClone(text.length > MOST_HELD ? `${text.slice(0, MOST_HELD)}…` : text);

interface Options {
  capabilities: Capabilities;
  record: Recorder;
  /** `origin` has the fields that name the process, where the tier does. */
  limit(limit: Limit, origin?: Partial<EventInput>): void;
  /** The name of a real credential that the text holds. */
  findSecret(text: string): string | undefined;
}

export class Boundary {
  /** For the receipt: the classes of event that the log lacks, and what else it missed. */
  readonly unrecorded = new Set<string>();
  readonly #options: Options;
  readonly #lineage = new Lineage();
  /** The second bounds the execs that are written late, as the cause of something else. */
  readonly #folders = { events: new Folder(), causes: new Folder() };
  /** When each watched file was last read. */
  readonly #reads = new Map<string, number>();
  readonly #calls: boolean;
  #writable: string[] = [];
  #call: Acting = {};
  #machine: Machine | undefined;
  #period: NodeJS.Timeout | undefined;
  #stills = 0;
  #lost = 0;
  #isFull = false;

  constructor(options: Options) {
    this.#options = options;
    const seen = UNRECORDED in globalThis ? [] : options.capabilities.logs;
    for (const name of CLASSES) if (!seen.includes(name)) this.unrecorded.add(name);
    this.#calls = this.unrecorded.size === 0;
  }

  /** `concealed` are the hidden files of the workspace, relative to it, and of the mounts. */
  recording(view: View, workspace: string, concealed: string[]): Recording {
    const { home, overlays, hidden, watched = [] } = view;
    this.#writable = ["/tmp", "/var/tmp", "/dev/shm", home.path, ...overlays.map(({ path }) => path)];
    const paths = watched.map((path) => (path.startsWith("~/") ? join(home.path, path.slice(2)) : path));
    for (const path of paths) this.#reads.set(path, -Infinity);
    return {
      calls: this.#calls,
      hidden: [...concealed, ...hidden].map((path) => resolve(workspace, path)),
      watched: paths,
      observe: (seen) => this.#observe(seen),
    };
  }

  /** A snapshot copies the watched files while the workload is still, and that is no read of the workload's. */
  attend(machine: Machine): Machine {
    this.#machine = machine;
    for (const what of machine.unrecorded ?? []) this.unrecorded.add(what);
    const still = async (change: number) => {
      await machine.flush();
      this.#stills += change;
    };
    let isPaused = false;
    const setPaused = async (paused: boolean) => {
      if (paused === isPaused) return;
      isPaused = paused;
      await still(paused ? 1 : -1);
    };
    const whileStill = (copy?: () => Promise<void>) => () =>
      still(1)
        .then(copy)
        .finally(() => still(-1));
    const { checkpoint } = machine;
    return {
      ...machine,
      pause: () => machine.pause().then(() => setPaused(true)),
      resume: () => setPaused(false).then(() => machine.resume()),
      checkpoint: checkpoint && ((directory, copy) => checkpoint(directory, whileStill(copy))),
    };
  }

  /** Ties the channel's request to the `exec` event that Cofferdam wrote for it, if any. */
  readonly requested = (id: number, seq?: number, acting?: Acting): void => this.#lineage.request(id, seq, acting);

  /** A wrapped MCP server's own processes, those from before its first call, now act on this call, or on none. */
  blame(seq: number | undefined): void {
    this.#call = { seq, first: this.#call.first ?? seq };
  }

  /** The limit on processes may be reported twice: as a fork fails, and by a count. */
  readonly limit: Options["limit"] = (limit, origin) => {
    if (limit === "pids" && this.#isFull) return;
    this.#isFull ||= limit === "pids";
    this.#options.limit(limit, origin);
  };

  /** Settles once what the workload has done so far is in the log. It is undefined where there is nothing to wait for. */
  flush(): Promise<void> | undefined {
    return this.#calls ? this.#machine?.flush() : undefined;
  }

  /** The `exec` event of the program that connected there, where that is known. Ask once for each connection. */
  causeOfConnection(address: string, port: number): number | undefined {
    return this.#seqOf(this.#lineage.redeem(`${address} ${port}`));
  }

  /** Writes the counts of what was held back. */
  readonly close = (): void => {
    clearTimeout(this.#period);
    this.#period = undefined;
    this.#folders.causes.drain();
    for (const event of this.#folders.events.drain()) this.#write({ parent: 1, ...event });
    if (this.#lost === 0) return;
    this.#write({ type: "syscall", parent: 1, target: "*", reason: "these could not be described", count: this.#lost });
    this.unrecorded.add("some calls that could not be described");
    this.#lost = 0;
  };

  #observe(seen: Observation): void {
    const { kind, number } = seen;
    const [first = ""] = seen.texts;
    this.#period ??= setTimeout(this.close, FOLD.periodMs).unref();
    if (kind === "connecting") this.#lineage.claim(`${first} ${number}`, this.#lineage.of(seen));
    else if (kind === "lost") this.#lost += number;
    else if (kind === "unwatched") this.unrecorded.add("reads of a decoy under another name, as inotify has run out");
    else if (kind === "started") this.#started(seen);
    else if (kind !== "touched" || this.#isNewRead(first)) this.#sighted(seen);
  }

  #isNewRead(path: string): boolean {
    return this.#stills === 0 && performance.now() - (this.#reads.get(path) ?? -Infinity) > SAME_READ_MS;
  }

  #started(seen: Observation): void {
    const [program, cwd, ...words] = this.#redacted([seen.program, ...seen.texts]);
    const image = this.#lineage.start(seen, shortened(program));
    if (!image) return;
    const unnamed = program ? {} : { reason: "its name and arguments could not be read" };
    const argv = abridge(words);
    const event = { type: "exec" as const, argv, cwd, ...this.#processOf(seen, program), ...unnamed };
    if (this.#folders.events.admits(event)) {
      image.seq = this.#write({ ...event, parent: this.#seqOf(image.parent) ?? 1 });
    } else {
      const held = { argv: shortened(argv.join("\0")).split("\0"), cwd: shortened(cwd) };
      image.unwritten = { ...event, ...held, ...this.#processOf(seen, image.program), late: true };
    }
  }

  #sighted(seen: Observation): void {
    const image = this.#lineage.of(seen);
    const [program = "", ...texts] = this.#redacted([seen.program || (image?.program ?? ""), ...seen.texts]);
    const described = describe({ ...seen, program, texts }, this.#writable);
    if (!described) return;
    if (described.type === "limit") {
      this.limit("pids", { ...this.#processOf(seen, program), parent: this.#seqOf(image) });
      return;
    }
    const lastRead = described.action === "read" ? this.#reads.get(`${described.target}`) : undefined;
    if (lastRead !== undefined) this.#reads.set(`${described.target}`, performance.now());
    const isFirstRead = lastRead === -Infinity;
    const event = { ...described, ...(seen.kind !== "touched" && this.#processOf(seen, program)) };
    // The log folds refusals itself, and tells its listeners of each. No flood keeps a decoy's first read out.
    if (event.decision !== "deny" && !isFirstRead && !this.#folders.events.admits(event)) return;
    this.#write({ ...event, parent: seen.kind === "touched" ? undefined : (this.#seqOf(image) ?? 1) });
  }

  #processOf({ pid }: Observation, program: string | undefined) {
    return { pid, program: program || undefined, witness: this.#options.capabilities.witness };
  }

  /** The nearest of its line that is in the log, after writing those that a flood held back, if there is room. */
  #seqOf(image: Image | undefined): number | undefined {
    if (image?.unwritten && this.#folders.causes.admits(image.unwritten)) {
      image.seq = this.#write({ ...image.unwritten, parent: this.#seqOf(image.parent) ?? 1 });
      image.unwritten = undefined;
    }
    while (image && image.seq === undefined) image = image.parent;
    const { seq: call, first = 0 } = image?.acting ?? this.#call;
    return call !== undefined && (image?.seq ?? Infinity) < first ? call : image?.seq;
  }

  /** No real credential should be inside. One that is, as in a file that was not recognised, stays out of the log. */
  #redacted(texts: string[]): string[] {
    const { findSecret } = this.#options;
    if (findSecret(texts.join("\0")) === undefined) return texts;
    return texts.map((text) => {
      const name = findSecret(text);
      return name === undefined ? text : `(holds the value of ${name})`;
    });
  }

  #write(event: EventInput): number | undefined {
    try {
      return this.#options.record(event);
    } catch {
      // A log that fails ends the run.
      return undefined;
    }
  }
}
