/** Exports a run's events, while it is live or afterwards. The secrets for that come from where credentials' do. */
import { setTimeout as sleep } from "node:timers/promises";
import { describeSource, readSecret, readSecretFile } from "../../credentials/sources.ts";
import { CofferdamError } from "../../errors.ts";
import { Courier } from "../../evidence/export/courier.ts";
import { type Progress, saveProgress } from "../../evidence/export/progress.ts";
import { otlpSink, webhookSink } from "../../evidence/export/sinks.ts";
import { fileOf, type SecretSource } from "../../policy/credentials/index.ts";
import { type Destination, destinationsOf, type LogPolicy } from "../../policy/log.ts";
import { webhookKey } from "../../webhook.ts";

const PAUSE_MS = { usual: 250, longest: 30_000 };
/** The longest that a run's end waits for its collectors. */
const LAST_CALL_MS = 3000;

/** Without its path and query, which may hold a token. */
export const describeDestination = ({ kind, url }: Destination) => `${kind} at ${new URL(url).origin}`;

/** `read` gives a source's secret. */
export async function openCourier(run: string, progress: Progress, read = readSecret): Promise<Courier> {
  const { destination } = progress;
  const url = new URL(destination.url);
  const ca = destination.ca ? [await readSecretFile(destination.ca)] : undefined;
  if (destination.kind === "webhook") {
    const key = webhookKey(await read(destination.secret), describeSource(destination.secret));
    return new Courier(run, progress, webhookSink(run, url, key, ca));
  }
  const headers: Record<string, string> = {};
  for (const [name, source] of Object.entries(destination.headers ?? {})) {
    headers[name] = await read(source);
    if (/^[ -~]+$/.test(headers[name])) continue;
    const fix = "Put the header's whole value there, on one line, such as: Bearer TOKEN";
    throw new CofferdamError("credential", `${describeSource(source)} is no value for the header ${name}`, { fix });
  }
  return new Courier(run, progress, otlpSink(run, url, headers, ca));
}

/** For a receipt: what a courier has not delivered of a log that ends at `last`. */
function shortfall(run: string, { progress, problem, rejected }: Courier, last: number): string[] {
  const where = describeDestination(progress.destination);
  const missing = last - progress.delivered;
  const later = `Send them later: cofferdam log export ${run}`;
  return [
    ...(missing > 0 ? [`${missing} of ${last} events were not exported to ${where}: ${problem}\n${later}`] : []),
    ...(rejected > 0 ? [`${where} rejected ${rejected} events\n${later} --again`] : []),
  ];
}

/** Sends a live run's events in the background. Nothing that a collector does can hold up or fail the run. */
export class LiveExport {
  /** For the broker, which keeps them out of the sandbox as it does a credential. */
  readonly secrets: [name: string, secret: string, file?: string][] = [];
  readonly #run: string;
  readonly #couriers: { courier: Courier; done: Promise<void> }[] = [];
  readonly #ending = new AbortController();
  readonly #cancel = new AbortController();

  constructor(run: string) {
    this.#run = run;
  }

  /** A secret that cannot be read is a fault of the policy, and stops the start. */
  async start(policy: LogPolicy): Promise<void> {
    const read = async (source: SecretSource) => {
      const value = await readSecret(source);
      // Of "Bearer TOKEN", the token is the secret.
      const secret = value.replace(/^\w+ +|^whsec_|=+$/g, "");
      this.secrets.push([`the log's export secret ${describeSource(source)}`, secret, fileOf(source)]);
      return value;
    };
    for (const destination of destinationsOf(policy)) {
      const courier = await openCourier(this.#run, { destination, delivered: 0 }, read);
      saveProgress(this.#run, courier.progress);
      this.#couriers.push({ courier, done: this.#keepSending(courier) });
    }
  }

  async #keepSending(courier: Courier): Promise<void> {
    const { signal } = this.#ending;
    for (let pause = PAUSE_MS.usual; !signal.aborted; ) {
      await sleep(pause, undefined, { signal, ref: false }).catch(() => {});
      const isLast = signal.aborted;
      const delivered = await courier.deliver(this.#cancel.signal);
      if (isLast) return;
      pause = delivered ? PAUSE_MS.usual : Math.min(pause * 2, PAUSE_MS.longest);
    }
    await courier.deliver(this.#cancel.signal);
  }

  /** Call it once the log is closed, with the last `seq`. Gives warnings for the receipt, and never rejects. */
  async finish(last: number): Promise<string[]> {
    this.#ending.abort();
    const timer = setTimeout(() => this.#cancel.abort(), LAST_CALL_MS);
    await Promise.all(this.#couriers.map(({ done }) => done));
    clearTimeout(timer);
    return this.#couriers.flatMap(({ courier }) => shortfall(this.#run, courier, last));
  }
}
