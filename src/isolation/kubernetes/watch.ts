import { EventEmitter } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import type { KubernetesObject } from "@kubernetes/client-node";
import type { Api } from "./api.ts";

const WATCH_SECONDS = 300;
/** The server has forgotten our version, or has yet to reach it, as after a restore. */
const VERSION_UNKNOWN: unknown[] = [410, 504];
const LONGEST_BACKOFF_MS = 10_000;

/** The objects that match a selector, kept current by one watch. It does not keep the process alive. */
export class Watched<T extends KubernetesObject> {
  readonly #api: Api;
  readonly #collection: string;
  readonly #labelSelector: string;
  readonly #changes = new EventEmitter();
  readonly #closed = new AbortController();
  #objects = new Map<string, T>();
  /** Undefined once the server no longer has the changes since then. */
  #version: string | undefined;

  constructor(api: Api, collection: string, labelSelector: string) {
    this.#api = api;
    this.#collection = collection;
    this.#labelSelector = labelSelector;
  }

  async start(): Promise<void> {
    await this.#list();
    void this.#follow();
  }

  get(name: string): T | undefined {
    return this.#objects.get(name);
  }

  /** Calls back with each new state, and with undefined once it is deleted. Gives the function that stops that. */
  on(name: string, listener: (object: T | undefined) => void): () => void {
    this.#changes.on(`/${name}`, listener);
    return () => this.#changes.off(`/${name}`, listener);
  }

  close(): void {
    this.#closed.abort();
  }

  async #list(): Promise<void> {
    const { items, version } = await this.#api.list<T>(this.#collection, { labelSelector: this.#labelSelector });
    const before = this.#objects;
    this.#objects = new Map(items.map((item) => [item.metadata?.name ?? "", item]));
    this.#version = version;
    for (const name of new Set([...before.keys(), ...this.#objects.keys()]))
      this.#changes.emit(`/${name}`, this.get(name));
  }

  async #follow(): Promise<void> {
    for (let backoff = 100; !this.#closed.signal.aborted; backoff = Math.min(2 * backoff, LONGEST_BACKOFF_MS)) {
      const began = performance.now();
      const asked = await this.#watch().catch(() => 0);
      if (performance.now() - began > LONGEST_BACKOFF_MS) backoff = 100;
      await sleep(Math.max(asked, backoff), undefined, { ref: false });
    }
  }

  /** Gives how long the server asks to be left alone. */
  async #watch(): Promise<number> {
    if (this.#version === undefined) await this.#list();
    const query = new URLSearchParams({
      ...{ watch: "true", allowWatchBookmarks: "true", timeoutSeconds: `${WATCH_SECONDS}` },
      ...{ labelSelector: this.#labelSelector, resourceVersion: this.#version ?? "" },
    });
    const response = await this.#api.open("GET", `${this.#collection}?${query}`, this.#closed.signal);
    try {
      response.socket.unref();
      if (VERSION_UNKNOWN.includes(response.statusCode)) this.#version = undefined;
      if (response.statusCode !== 200) return Number(response.headers["retry-after"]) * 1000 || 0;
      for await (const line of createInterface(response)) {
        const { type, object } = JSON.parse(line) as { type: string; object: T & { code?: number } };
        if (type === "ERROR" && VERSION_UNKNOWN.includes(object.code)) this.#version = undefined;
        if (type === "ERROR") break;
        const { name = "", resourceVersion } = object.metadata ?? {};
        this.#version = resourceVersion;
        if (type === "BOOKMARK") continue;
        if (type === "DELETED") this.#objects.delete(name);
        else this.#objects.set(name, object);
        this.#changes.emit(`/${name}`, this.get(name));
      }
      return 0;
    } finally {
      response.destroy();
    }
  }
}
