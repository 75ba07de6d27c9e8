/** For Prometheus. It names tenants, so it is served on a port of its own. */
import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";

export class Metrics {
  readonly registry = new Registry();
  readonly requests = this.#counter("requests_total", "Answered requests.", ["tenant", "status"]);
  readonly endings = this.#counter("sandboxes_ended_total", "Sandboxes that ended.", ["tenant", "ending"]);
  readonly failedStarts = this.#counter("starts_failed_total", "Starts that failed.", ["tenant"]);
  readonly faults = this.#counter("faults_total", "Errors that nothing was there to catch.", []);
  readonly starts = new Histogram({
    name: "cofferdam_start_seconds",
    help: "From a request to a running sandbox, the queue included.",
    labelNames: ["tenant", "source"],
    buckets: [0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60],
    registers: [this.registry],
  });

  #counter<Label extends string>(name: string, help: string, labelNames: Label[]): Counter<Label> {
    return new Counter({ name: `cofferdam_${name}`, help, labelNames, registers: [this.registry] });
  }

  /** `read` gives the labels and the value of each series. */
  gauge(name: string, help: string, labelNames: string[], read: () => Promise<[string[], number][]>): void {
    new Gauge({
      ...{ name: `cofferdam_${name}`, help, labelNames, registers: [this.registry] },
      async collect() {
        const series = await read();
        this.reset();
        for (const [labels, value] of series) this.labels(...labels).set(value);
      },
    });
  }

  watchProcess(): void {
    collectDefaultMetrics({ register: this.registry });
  }
}
