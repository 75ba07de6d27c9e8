/** A map of bounded size, for keys that a sandbox chooses. The entry unused for longest gives way. */
export class Recent<Key, Value> {
  readonly #entries = new Map<Key, Value>();
  readonly #capacity: number;
  #newest: Key | undefined;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get(key: Key): Value | undefined {
    const value = this.#entries.get(key);
    if (value !== undefined && key !== this.#newest) this.set(key, value);
    return value;
  }

  /** Returns the value that gave way, if one did. */
  set(key: Key, value: Value): Value | undefined {
    this.#entries.delete(key);
    this.#entries.set(key, value);
    this.#newest = key;
    if (this.#entries.size <= this.#capacity) return undefined;
    const [oldest, evicted] = this.#entries.entries().next().value as [Key, Value];
    this.#entries.delete(oldest);
    return evicted;
  }

  delete(key: Key): void {
    this.#entries.delete(key);
  }
}
