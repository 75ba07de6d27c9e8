/** The sessions of an HTTP server: how many there may be, when they expire, and when no new sandbox may start. */
import { CofferdamError } from "../errors.ts";
import type { Policy } from "../policy/types.ts";
import { GATE, type Sandbox } from "../sandbox/sandbox.ts";
import { Session } from "./session.ts";

/** Many clients never say goodbye, so sessions without a sandbox are not counted, and the oldest make room. */
const MOST_UNUSED = 256;

export interface Endpoint {
  fetch(request: Request): Promise<Response>;
  close(): Promise<void>;
}

export interface PoolOptions {
  policy: Policy;
  create(): Promise<Sandbox>;
  /** How many may have a sandbox at once. */
  sessions: number;
  /** In milliseconds without a call. */
  idle: number;
}

export class Pool {
  readonly #options: PoolOptions;
  readonly #entries = new Map<string, { session: Session; endpoint: Endpoint; timer: NodeJS.Timeout }>();
  /** Until each one's end has been looked at. */
  readonly #boxes = new Set<Sandbox>();
  #taken = 0;
  #halted: string | undefined;

  constructor(options: PoolOptions) {
    this.#options = options;
  }

  find(key: string): Endpoint | undefined {
    return this.#entries.get(key)?.endpoint;
  }

  add<T extends Endpoint>(key: string, serve: (session: Session) => T): T {
    const session = new Session(this.#options.policy, () => this.#create());
    let isBusy = false;
    // A paused run waits for a person, and is theirs to end.
    const expire = () => (isBusy || session.box?.paused ? timer.refresh() : void this.remove(key));
    const timer = setTimeout(expire, this.#options.idle);
    session.onActivity = (open) => {
      isBusy = open > 0;
      if (this.#entries.get(key)?.session === session) timer.refresh();
    };
    const endpoint = serve(session);
    this.#entries.set(key, { session, endpoint, timer });
    const unused = [...this.#entries].filter(([, entry]) => !entry.session.box);
    for (const [oldest] of unused.slice(0, -MOST_UNUSED)) void this.remove(oldest);
    return endpoint;
  }

  async remove(key: string): Promise<void> {
    const entry = this.#entries.get(key);
    if (!entry) return;
    this.#entries.delete(key);
    clearTimeout(entry.timer);
    const { box } = entry.session;
    if (box?.paused) this.#halted ??= `run ${box.id} was left while it was paused`;
    await Promise.all([entry.endpoint.close(), entry.session.close()]);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#entries.keys()].map((key) => this.remove(key)));
  }

  /** Clients connect again by themselves, which must not undo a kill or a freeze. */
  async #create(): Promise<Sandbox> {
    await Promise.all([...this.#boxes].filter((box) => box[GATE].isOver()).map(({ ended }) => ended));
    const paused = [...this.#boxes].find((box) => box.paused);
    if (this.#halted || paused) {
      throw new CofferdamError("run", `no new sandbox starts, since ${this.#halted ?? `run ${paused?.id} is paused`}`, {
        fix: this.#halted ? "Look into that, then restart the server." : "Resume or kill it.",
      });
    }
    if (this.#taken >= this.#options.sessions) {
      throw new CofferdamError("run", `the server has its ${this.#options.sessions} sandboxes already`, {
        fix: "Try again when another session has ended, or raise --sessions.",
      });
    }
    this.#taken++;
    try {
      const box = await this.#options.create();
      this.#boxes.add(box);
      void box.ended.then(({ ending, alerts }) => {
        if (["killed", "contained", "revoked"].includes(ending)) this.#halted ??= `run ${box.id} was ${ending}`;
        // A frozen run's timeout keeps running.
        if (ending === "timeout" && alerts.some(({ action }) => action === "freeze")) {
          this.#halted ??= `a tripwire froze run ${box.id}`;
        }
        this.#boxes.delete(box);
        this.#taken--;
      });
      return box;
    } catch (error) {
      this.#taken--;
      throw error;
    }
  }
}
