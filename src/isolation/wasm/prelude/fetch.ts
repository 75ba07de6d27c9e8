/** `fetch`, carried out by the host, whose only route is the gateway. */
import type { FetchRequest } from "../host/calls.ts";
import { call, newKey, request } from "./bridge.ts";
import { concatenate, toBytes } from "./bytes.ts";

class AbortSignal {
  aborted = false;
  reason: unknown;
  readonly #listeners = new Set<() => void>();

  static trigger(signal: AbortSignal, reason: unknown): void {
    if (signal.aborted) return;
    Object.assign(signal, { aborted: true, reason });
    for (const listener of signal.#listeners) listener();
  }

  addEventListener(_type: "abort", listener: () => void): void {
    this.#listeners.add(listener);
  }

  removeEventListener(_type: "abort", listener: () => void): void {
    this.#listeners.delete(listener);
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }
}

export class AbortController {
  readonly signal = new AbortSignal();

  abort(reason: unknown = new DOMException("This operation was aborted", "AbortError")): void {
    AbortSignal.trigger(this.signal, reason);
  }
}

interface Options extends Partial<Pick<FetchRequest, "method" | "redirect">> {
  headers?: ConstructorParameters<typeof Headers>[0];
  body?: unknown;
  signal?: AbortSignal;
}

function bodyReaders(next: () => Promise<Uint8Array | undefined>, cancel: () => Promise<void>) {
  async function* chunks() {
    for (let chunk = await next(); chunk; chunk = await next()) yield chunk;
  }
  async function bytes() {
    const all: Uint8Array[] = [];
    for await (const chunk of chunks()) all.push(chunk);
    return new Uint8Array(concatenate(all).buffer);
  }
  const text = async () => new TextDecoder().decode(await bytes());
  const read = () => next().then((value) => ({ value, done: !value }));
  return {
    body: { [Symbol.asyncIterator]: chunks, getReader: () => ({ read, cancel, releaseLock() {} }), cancel },
    bytes,
    text,
    json: async () => JSON.parse(await text()),
    arrayBuffer: async () => (await bytes()).buffer,
  };
}

function impliedType(body: unknown): string | undefined {
  if (body instanceof URLSearchParams) return "application/x-www-form-urlencoded;charset=UTF-8";
  return typeof body === "string" ? "text/plain;charset=UTF-8" : undefined;
}

export async function fetch(url: unknown, options: Options = {}): Promise<object> {
  const { method = "GET", redirect = "follow", body, signal } = options;
  signal?.throwIfAborted();
  const key = newKey();
  const cancel = async () => call("cancel", key);
  signal?.addEventListener("abort", cancel);
  const unlessAborted = <Value>(step: Promise<Value>) => step.finally(() => signal?.throwIfAborted());
  const headers = new Headers(options.headers);
  const type = impliedType(body);
  if (type && !headers.has("content-type")) headers.set("content-type", type);
  const sent = { url: `${url}`, method, redirect, headers: [...headers] };
  const head = await unlessAborted(request("fetch", key, sent, body == null ? undefined : toBytes(body)));
  return {
    ...head,
    ok: head.status >= 200 && head.status < 300,
    headers: new Headers(head.headers),
    ...bodyReaders(() => unlessAborted(request("readBody", key)), cancel),
  };
}
