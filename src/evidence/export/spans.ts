/** Events as spans, in the JSON encoding of OTLP. */
import { hash } from "node:crypto";
import { basename } from "node:path";
import { printable } from "../../text.ts";
import { parseTraceparent } from "../cause.ts";
import { describeEvent } from "../chain.ts";
import type { RunEvent } from "../events.ts";

const KIND_INTERNAL = 1;
const STATUS_ERROR = 2;
/** A span cannot be lengthened once it is sent. So these, which end what their parent began, carry the duration. */
const CLOSES = /^(?:exit|run\.end|approval)$/;

type Context = { trace: string; span?: string };

/** Ids follow from the run and the `seq`, so an event that is sent twice is the same span. */
const idOf = (text: string, digits: number) => hash("sha256", text).slice(0, digits);
const nanoseconds = (milliseconds: number) => `${milliseconds || 0}000000`;
/** Protobuf takes only whole UTF-8, and one bad string would have its whole batch refused. */
const wellFormed = (text: string) => text.replace(/\p{Cs}/gu, "\ufffd");

function anyValue(value: unknown): object {
  if (typeof value === "boolean") return { boolValue: value };
  if (typeof value === "number") return Number.isSafeInteger(value) ? { intValue: value } : { doubleValue: value };
  return { stringValue: wellFormed(typeof value === "string" ? value : JSON.stringify(value)) };
}

const attributes = (fields: [string, unknown][]) => fields.map(([key, value]) => ({ key, value: anyValue(value) }));

function nameOf({ type, decision, action, method, target, argv }: RunEvent): string {
  const subject = Array.isArray(argv) ? basename(String(argv[0])) : target;
  return wellFormed(printable([type, decision, action, method, subject].filter(Boolean).join(" ").slice(0, 120)));
}

/** Turns one run's events into spans. It has to see every event, in order, even those that were sent before. */
export class Spans {
  /** By `seq`. */
  readonly #contexts: Context[] = [];
  readonly #times: number[] = [];

  of(event: RunEvent): object {
    const { run, seq, parent, type, decision, reason = "" } = event;
    const inherited = this.#contexts[parent] ?? this.#contexts[1] ?? { trace: idOf(run, 32) };
    const given = parseTraceparent(event.traceparent);
    const joined = given && (given.trace !== inherited.trace || given.span !== inherited.span) ? given : undefined;
    const end = Date.parse(event.time);
    const start = (CLOSES.test(type) && this.#times[parent]) || end;
    this.#contexts[seq] = joined ?? inherited;
    this.#times[seq] = end;
    const cause = parent === seq ? undefined : idOf(`${run}:${parent}`, 16);
    const fields = Object.entries(event).map(([name, value]): [string, unknown] => [`cofferdam.${name}`, value]);
    const isError = decision === "deny" || event.failed === true || type === "tripwire";
    return {
      traceId: (joined ?? inherited).trace,
      spanId: idOf(`${run}:${seq}`, 16),
      parentSpanId: joined?.span ?? cause,
      name: nameOf(event),
      kind: KIND_INTERNAL,
      startTimeUnixNano: nanoseconds(Math.min(start, end)),
      endTimeUnixNano: nanoseconds(end),
      attributes: attributes([...fields, ["cofferdam.summary", describeEvent(event)]]),
      status: isError ? { code: STATUS_ERROR, message: wellFormed(reason) } : { code: 0 },
      // A step that hangs under the caller's span still points at its cause in the run.
      links: joined && cause ? [{ traceId: inherited.trace, spanId: cause }] : [],
    };
  }
}

/** An `ExportTraceServiceRequest`. */
export function traceRequest(run: string, spans: unknown[]): string {
  const resource = {
    attributes: attributes([
      ["service.name", "cofferdam"],
      ["service.instance.id", run],
    ]),
  };
  return JSON.stringify({ resourceSpans: [{ resource, scopeSpans: [{ scope: { name: "cofferdam" }, spans }] }] });
}
