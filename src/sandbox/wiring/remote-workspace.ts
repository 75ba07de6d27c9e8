/** The workspace of a sandbox in a pod: sent at the start, and fetched as it changes, when asked for, and at the end. */
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { CofferdamError, messageOf } from "../../errors.ts";
import type { LooseFile, Session } from "../../isolation/kubernetes/index.ts";
import { formatDuration } from "../../policy/units.ts";
import { Mirror, sendFiles, sendTree, serveRefresh } from "../../state/workspace/transfer/index.ts";
import type { Root } from "../../state/workspace/types.ts";
import { printable } from "../../text.ts";

/** For a whole tree. A pod that falls silent is noticed much sooner. */
const TRANSFER_MS = 600_000;
/** A fetch that nobody asked for is followed by a rest of so many times its length. */
const REST = 10;

async function succeed(session: Session, program: ReturnType<Session["run"]>, purpose: string): Promise<void> {
  const code = await session.within(program.exited, TRANSFER_MS);
  if (code !== 0) throw new CofferdamError("workspace", `cannot ${purpose}: ${program.errors() || `exit ${code}`}`);
}

async function put(session: Session, root: string, tree: AsyncIterable<Buffer>): Promise<void> {
  const program = session.run("receive", root);
  await Promise.all([
    pipeline(Readable.from(tree), program.stdin),
    succeed(session, program, `put ${root} into the pod`),
  ]);
}

export class RemoteWorkspace {
  readonly #roots: (Root & { mirror: Mirror })[];
  readonly #limit: number;
  readonly #notes: string[];
  #session: Session | undefined;
  #left: string[] = [];
  #fetched = Date.now();
  #running: Promise<unknown> = Promise.resolve();
  /** One that has not begun yet, and so serves everyone who asks meanwhile. */
  #next: Promise<void> | undefined;
  #isOver = false;
  #stopServing = () => {};

  /** `notes` go into the receipt. */
  constructor(roots: Root[], limit: number, notes: string[]) {
    this.#roots = roots.map((root) => ({ ...root, mirror: new Mirror(root, limit) }));
    this.#limit = limit;
    this.#notes = notes;
  }

  async send(session: Session, files: LooseFile[]): Promise<void> {
    this.#session = session;
    await Promise.all([
      put(session, "/", sendFiles(files)),
      ...this.#roots.map((root) => put(session, root.path, sendTree(root))),
    ]);
    for (const { path, mirror } of this.#roots)
      await this.#list(path, 0, Buffer.alloc(0), (listing) => mirror.begin(listing));
  }

  /** Answers those who are about to read the layer. `directory` is the workspace's state. */
  async serve(directory: string): Promise<void> {
    this.#stopServing = await serveRefresh(directory, () => this.#fetch());
    void this.#follow(this.#session as Session);
  }

  /** A pod that is lost takes with it whatever has not been fetched. */
  async #follow(session: Session): Promise<void> {
    while (session.isOpen && !this.#isOver) {
      for await (const _ of session.run("watch", ...this.#roots.map(({ path }) => path)).stdout) {
        if (this.#isOver) return;
        const began = performance.now();
        await this.#fetch().catch(() => {});
        await sleep(REST * (performance.now() - began), undefined, { ref: false });
      }
      await sleep(5000, undefined, { ref: false });
    }
  }

  /** Never rejects. It says what was lost. */
  async collect(): Promise<void> {
    this.#isOver = true;
    const problem = await this.#fetch().then(() => undefined, messageOf);
    this.#stopServing();
    const [first, ...more] = this.#left.map(printable);
    if (first)
      this.#notes.push(
        `too large for --disk, or unreadable, and so not fetched: ${first}${more.length ? ` and ${more.length} more` : ""}`,
      );
    if (problem)
      this.#notes.push(
        `its changes were last fetched ${formatDuration(Date.now() - this.#fetched)} before the end, and any later ones are lost: ${problem}`,
      );
  }

  #fetch(): Promise<void> {
    this.#next ??= this.#running.then(async () => {
      this.#next = undefined;
      const [began, left] = [Date.now(), [] as string[][]];
      for (const { path, mirror } of this.#roots) {
        left.push(await this.#list(path, this.#limit, mirror.stamps(), (listing) => mirror.update(listing)));
      }
      [this.#fetched, this.#left] = [began, left.flat()];
    });
    this.#running = this.#next.catch(() => {});
    return this.#next;
  }

  async #list<T>(root: string, budget: number, stamps: Buffer, read: (listing: AsyncIterable<Buffer>) => Promise<T>) {
    const session = this.#session as Session;
    const program = session.run("send", root, budget);
    program.stdin.end(stamps);
    const chunks = program.stdout[Symbol.asyncIterator]();
    const deadline = Date.now() + TRANSFER_MS;
    const next = () => session.within(chunks.next(), Math.min(60_000, deadline - Date.now()));
    try {
      return await read({ [Symbol.asyncIterator]: () => ({ next }) });
    } catch (error) {
      program.kill("SIGKILL");
      throw program.errors()
        ? new CofferdamError("workspace", `cannot read the pod's files: ${program.errors()}`)
        : error;
    } finally {
      program.stdout.destroy();
    }
  }
}
