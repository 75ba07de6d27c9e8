import { ServerError } from "../errors.ts";

/** Lets a few tasks run at once. Tenants take turns, so that one's burst does not hold up another's single request. */
export class Queue {
  readonly #lines = new Map<string, Set<() => void>>();
  readonly #limits: { starting: number; queue: number };
  #running = 0;

  constructor(limits: { starting: number; queue: number }) {
    this.#limits = limits;
  }

  get waiting(): number {
    return [...this.#lines.values()].reduce((total, { size }) => total + size, 0);
  }

  /** With `signal` the task is a client's: it leaves when that aborts, and is refused if the queue is full. */
  async run<T>(line: string, task: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    if (this.#running < this.#limits.starting) this.#running++;
    else await this.#wait(line, signal);
    try {
      return await task();
    } finally {
      this.#passOn();
    }
  }

  #wait(name: string, signal?: AbortSignal): Promise<void> {
    if (signal && this.waiting >= this.#limits.queue) {
      throw new ServerError(503, "too many sandboxes are waiting to start", { retryAfter: 5 });
    }
    const line = this.#lines.get(name) ?? new Set();
    this.#lines.set(name, line);
    return new Promise((resolve, reject) => {
      const leave = () => line.delete(resolve) && reject(signal?.reason);
      line.add(resolve);
      signal?.addEventListener("abort", leave, { once: true });
    });
  }

  #passOn(): void {
    for (const [name, line] of this.#lines) {
      const [next] = line;
      this.#lines.delete(name);
      if (!next) continue;
      line.delete(next);
      this.#lines.set(name, line);
      next();
      return;
    }
    this.#running--;
  }
}

/** What is done to one sandbox is done one thing after another. */
export class Turns {
  readonly #last = new Map<string, Promise<unknown>>();

  has(id: string): boolean {
    return this.#last.has(id);
  }

  take<T>(id: string, action: () => Promise<T>): Promise<T> {
    const result = (this.#last.get(id) ?? Promise.resolve()).then(action);
    const over: Promise<unknown> = result
      .catch(() => {})
      .then(() => this.#last.get(id) === over && this.#last.delete(id));
    this.#last.set(id, over);
    return result;
  }

  async settled(): Promise<void> {
    while (this.#last.size > 0) await Promise.all(this.#last.values());
  }
}
