/** Samples what a sandbox uses, from outside it. */
import { availableParallelism } from "node:os";
import type { Entered, Hosted } from "../../fleet/types.ts";

const PERIOD_MS = 5000;
/** An hour's worth. */
const MOST_SAMPLES = 720;
/** Processor time is counted in hundredths of a second, so a shorter span would be mostly noise. */
const SHORTEST_SPAN_MS = 250;

interface Sample {
  time: number;
  /** In processors. */
  load: number;
  cpu: number;
  memory: number;
  disk: number;
}

export const cpuCountOf = ({ limits }: Hosted) => Math.ceil(Math.min(limits.cpus ?? Infinity, availableParallelism()));

export class Meter {
  readonly #box: Entered["box"];
  readonly #samples: Sample[] = [];
  readonly #began: number;
  #measuring: Promise<void> | undefined;

  constructor({ box, hosted }: Entered) {
    this.#box = box;
    this.#began = hosted.started;
    const timer = setInterval(() => this.#measure(), PERIOD_MS).unref();
    void box.ended.then(() => clearInterval(timer));
  }

  #measure(): Promise<void> {
    this.#measuring ??= this.#box.direct.usage().then((usage) => {
      this.#measuring = undefined;
      const time = Date.now();
      const before = this.#samples.at(-1) ?? { time: this.#began, cpu: 0 };
      if (!usage) return;
      const load = Math.max(0, usage.cpu - before.cpu) / Math.max(1, time - before.time);
      if (this.#samples.push({ ...usage, time, load }) > MOST_SAMPLES) this.#samples.shift();
    });
    return this.#measuring;
  }

  /** The last is from now. */
  async read(hosted: Hosted) {
    if (Date.now() - (this.#samples.at(-1)?.time ?? 0) >= SHORTEST_SPAN_MS) await this.#measure();
    const cpuCount = cpuCountOf(hosted);
    return this.#samples.map(({ time, load, memory, disk }) => ({
      timestamp: new Date(time).toISOString(),
      timestampUnix: Math.floor(time / 1000),
      cpuCount,
      cpuUsedPct: Math.min(100, Math.round((load / cpuCount) * 10_000) / 100),
      ...{ memUsed: memory, memTotal: hosted.limits.memory, memCache: 0 },
      ...{ diskUsed: disk, diskTotal: hosted.limits.disk },
    }));
  }
}

const meters = new WeakMap<Entered["box"], Meter>();

/** Starts sampling, if that has not begun. */
export function meterOf(entered: Entered): Meter {
  const meter = meters.get(entered.box) ?? new Meter(entered);
  meters.set(entered.box, meter);
  return meter;
}
