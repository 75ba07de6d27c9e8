/** A parsed document in which every value knows its line. */
import { type Place, Unreadable, type Written } from "../model.ts";

/** YAML 1.1's spellings, which kubectl and Compose both take. */
const TRUE = /^(true|yes|y|on)$/i;
const FALSE = /^(false|no|n|off)$/i;

/** Asking for a shape that a value does not have is an error, so that a misshapen file never passes for a clean one. */
export class Node {
  readonly at: Place;
  /** Scalars keep their spelling. Null and absence are both undefined. */
  readonly value: string | Node[] | Map<string, Node> | undefined;
  readonly tag?: string;
  /** Text of several lines as a shell would take it, with each line where the file has it. */
  script?: string;

  constructor(at: Place, value?: Node["value"], tag?: string) {
    this.at = at;
    this.value = value;
    this.tag = tag;
  }

  get exists(): boolean {
    return this.value !== undefined;
  }

  get isMap(): boolean {
    return this.value instanceof Map;
  }

  get isList(): boolean {
    return Array.isArray(this.value);
  }

  /** The text, if it is text. */
  get scalar(): string | undefined {
    return typeof this.value === "string" ? this.value : undefined;
  }

  /** The values directly inside it, whatever its shape. */
  get children(): Node[] {
    return typeof this.value === "object" ? [...this.value.values()] : [];
  }

  get text(): string {
    if (typeof this.value === "object") throw this.#expected("text");
    return this.value ?? "";
  }

  get written(): Written {
    return { value: this.text, at: this.at };
  }

  get flag(): boolean | undefined {
    if (!this.exists) return undefined;
    if (!TRUE.test(this.text) && !FALSE.test(this.text)) throw this.#expected("true or false");
    return TRUE.test(this.text);
  }

  get items(): Node[] {
    if (this.exists && !Array.isArray(this.value)) throw this.#expected("a list");
    return (this.value as Node[] | undefined) ?? [];
  }

  get texts(): string[] {
    return this.items.map((item) => item.text);
  }

  /** For where a format takes one value or a list of them. */
  get oneOrMore(): Node[] {
    return this.isList || !this.exists ? this.items : [this];
  }

  get entries(): Map<string, Node> {
    if (this.exists && !(this.value instanceof Map)) throw this.#expected("keys with values");
    return (this.value as Map<string, Node> | undefined) ?? new Map();
  }

  /** What is absent has the place of the nearest thing that is there. */
  get(...keys: string[]): Node {
    return keys.reduce<Node>((node, key) => node.entries.get(key) ?? new Node(node.at), this);
  }

  /** Like `get`, for a document whose format is not known yet. */
  peek(...keys: string[]): Node {
    return keys.reduce<Node>((node, key) => (node.isMap ? node.get(key) : new Node(node.at)), this);
  }

  or(other: Node): Node {
    return this.exists ? this : other;
  }

  /** A copy, with each scalar and each key changed. */
  map(text: (value: string, at: Place) => string, key = (name: string) => name): Node {
    const { at, value, tag } = this;
    if (typeof value !== "object") return new Node(at, value && text(value, at), tag);
    const copy = (node: Node) => node.map(text, key);
    if (Array.isArray(value)) return new Node(at, value.map(copy), tag);
    return new Node(at, new Map([...value].map(([name, node]) => [key(name), copy(node)])), tag);
  }

  #expected(shape: string): Unreadable {
    return new Unreadable(`expected ${shape} here`, this.at);
  }
}

export interface Parsed {
  documents: Node[];
  /** Where a key is first given twice. The later value is the one that is kept. */
  repeatedKey?: Place;
}

/** Gives the line, counted from `first`, of each offset in a text. */
export function lineFinder(text: string, first = 1): (offset: number) => number {
  const breaks: number[] = [];
  for (let index = text.indexOf("\n"); index >= 0; index = text.indexOf("\n", index + 1)) breaks.push(index);
  return (offset) => {
    let [low, high] = [0, breaks.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((breaks[middle] ?? 0) < offset) low = middle + 1;
      else high = middle;
    }
    return first + low;
  };
}
