/** Sandboxes that are started ahead of time, for the library's pool and the server's. Each is handed out once. */
import { GATE, type Sandbox } from "./sandbox.ts";

/** A start keeps the process busy, so it waits until whoever took the last one has had a first answer. */
const REFILL_AFTER_MS = 200;
const RETRY_MS = { first: 1000, most: 60_000 };

export interface Supply<Item> {
  /** Undefined if none may be started now. */
  start(): Promise<Item> | undefined;
  /** Disposes of one that nobody took. It never rejects. */
  remove(item: Item): Promise<void>;
  failed(error: unknown): void;
}

export class Stock<Item extends { box: Sandbox }> {
  readonly #ready = new Set<Item>();
  readonly #removals = new Set<Promise<void>>();
  readonly #supply: Supply<Item>;
  #size: number;
  #filling: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #setback = { time: -Infinity, delay: 0 };

  /** `first` have been started already. */
  constructor(size: number, supply: Supply<Item>, first: Item[] = []) {
    this.#size = size;
    this.#supply = supply;
    for (const item of first) this.#keep(item);
    this.#later(0);
  }

  get ready(): number {
    return this.#ready.size;
  }

  take(): Item | undefined {
    const item = [...this.#ready].find(({ box }) => !box[GATE].isOver() && !box.paused);
    if (item) this.#ready.delete(item);
    this.#setback.time = -Infinity;
    this.#later(REFILL_AFTER_MS);
    return item;
  }

  /** Replaces those that are ready. */
  spoil(): void {
    for (const item of this.#ready) this.#drop(item);
  }

  async close(): Promise<void> {
    this.#size = 0;
    clearTimeout(this.#timer);
    await this.#filling;
    this.spoil();
    await Promise.all(this.#removals);
  }

  #keep(item: Item): void {
    this.#ready.add(item);
    void item.box.ended.then(() => this.#drop(item));
  }

  #drop(item: Item): void {
    if (!this.#ready.delete(item)) return;
    if (!this.#timer && !this.#filling) this.#later(this.#backOff());
    const removal = this.#supply.remove(item).then(() => void this.#removals.delete(removal));
    this.#removals.add(removal);
  }

  /** Starts that keep failing, or keep going to waste, come ever more slowly. */
  #backOff(): number {
    const time = performance.now();
    const isRepeat = time - this.#setback.time < 2 * RETRY_MS.most;
    this.#setback = { time, delay: isRepeat ? Math.min(2 * this.#setback.delay, RETRY_MS.most) : RETRY_MS.first };
    return this.#setback.delay;
  }

  #later(delay: number): void {
    if (this.#timer || this.#filling || this.#ready.size >= this.#size) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#filling = this.#addOne().then((next) => {
        this.#filling = undefined;
        this.#later(next);
      });
    }, delay);
  }

  /** Gives how long to wait before the next. */
  async #addOne(): Promise<number> {
    try {
      const item = await this.#supply.start();
      if (item) this.#keep(item);
      return item ? 0 : RETRY_MS.first;
    } catch (error) {
      if (this.#size > 0) this.#supply.failed(error);
      return this.#backOff();
    }
  }
}
