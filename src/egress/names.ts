import { Recent } from "../recent.ts";

/** 198.19.0.1 to 198.19.255.254, of a range that is set aside for benchmarks and routed nowhere. */
const ADDRESSES = 65_534;

export interface Name {
  host: string;
  address: string;
  /** The event of its latest look-up. */
  event?: number;
  /** The event that caused that one. */
  cause?: number;
  allowed?: boolean;
  /** The record types that this event stands for. */
  asked: string[];
}

/** Gives each name a made-up address, by which a connection tells the name that it is meant for. */
export class NameTable {
  /** The first two numbers of each address. Set it before any look-up. */
  network = "198.19";
  readonly #byHost: Recent<string, Name>;
  readonly #byAddress = new Map<string, Name>();
  #last = 0;

  constructor(capacity: number) {
    this.#byHost = new Recent(Math.min(capacity, ADDRESSES - 1));
  }

  enter(host: string): Name {
    return this.#byHost.get(host) ?? this.#add(host, this.#freeAddress());
  }

  #add(host: string, address: string): Name {
    const name = { host, address, asked: [] };
    this.#byAddress.set(name.address, name);
    const evicted = this.#byHost.set(host, name);
    if (evicted) this.#byAddress.delete(evicted.address);
    return name;
  }

  /** Each name with its address. */
  list(): [string, string][] {
    return [...this.#byAddress.values()].map(({ host, address }) => [host, address]);
  }

  /** Takes over another table's list, before any look-up. It allows nothing: each connection is decided anew. */
  inherit(list: readonly [string, string][]): void {
    for (const [host, address] of list) this.#add(host, address);
  }

  at(address: string): Name | undefined {
    const name = this.#byAddress.get(address);
    return name && this.#byHost.get(name.host);
  }

  /** Goes round the whole range before it reuses one, since a client may still remember it. */
  #freeAddress(): string {
    for (;;) {
      this.#last = (this.#last % ADDRESSES) + 1;
      const address = `${this.network}.${this.#last >> 8}.${this.#last & 255}`;
      if (!this.#byAddress.has(address)) return address;
    }
  }
}
