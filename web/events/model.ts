/** A log as a tree, and the lines that it shows as. Nothing here recurses: a workload chooses how deep it nests. */
import type { Row } from "../../src/dashboard/wire.ts";

export interface Node {
  row: Row;
  /** Its place in the log. A damaged log may hold one `seq` twice. */
  index: number;
  depth: number;
  parent?: Node;
  children: Node[];
  /** Something worth a look lies below it. */
  alarming?: boolean;
}

export interface Filter {
  query: string;
  type: string;
  notable: boolean;
}

export interface Line {
  node: Node;
  /** Among the siblings that the filter keeps, from 1. */
  position: number;
  siblings: number;
  /** Undefined for one with nothing below it. */
  open?: boolean;
  /** It is shown only because it leads to a match. */
  context: boolean;
}

export function toneOf({ type, decision, routine }: Row): "bad" | "warn" | "info" | "good" | "quiet" {
  if (type === "tripwire" || type === "kill" || (decision === "deny" && !routine)) return "bad";
  if (decision === "ask" || type === "limit") return "warn";
  if (type === "tool" || type === "task") return "info";
  return decision === "allow" ? "good" : "quiet";
}

const isNotable = (row: Row) => row.type === "approval" || ["bad", "warn"].includes(toneOf(row));
export const isFiltering = ({ query, type, notable }: Filter) => Boolean(query.trim() || type || notable);

function matcher({ query, type, notable }: Filter): (row: Row) => boolean {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (row) => {
    if ((type && row.type !== type) || (notable && !isNotable(row))) return false;
    const text = words.length > 0 ? `#${row.seq} ${row.type} ${row.decision ?? ""} ${row.text}`.toLowerCase() : "";
    return words.every((word) => text.includes(word));
  };
}

export class Tree {
  readonly nodes: Node[] = [];
  readonly types = new Set<string>();
  /** `run.start`, and any event whose cause is lost. */
  readonly #roots: Node[] = [];
  readonly #bySeq = new Map<number, Node>();

  add(row: Row): void {
    const parent = row.parent === row.seq ? undefined : this.#bySeq.get(row.parent);
    const node: Node = { row, index: this.nodes.length, depth: parent ? parent.depth + 1 : 0, parent, children: [] };
    this.nodes.push(node);
    this.types.add(row.type);
    this.#bySeq.set(row.seq, node);
    (parent?.children ?? this.#roots).push(node);
    if (toneOf(row) === "bad") for (let at = parent; at && !at.alarming; at = at.parent) at.alarming = true;
  }

  has(type: string): boolean {
    return this.types.has(type);
  }

  find(seq: number): Node | undefined {
    return this.#bySeq.get(seq);
  }

  /** Each match comes with all that led to it. */
  lines(filter: Filter, closed: ReadonlySet<Node>): { lines: Line[]; matches: number } {
    const [matches, kept] = [new Uint8Array(this.nodes.length), new Uint8Array(this.nodes.length)];
    const isMatch = matcher(filter);
    let found = 0;
    for (const node of this.nodes) {
      if (!isMatch(node.row)) continue;
      matches[node.index] = 1;
      found++;
      for (let at: Node | undefined = node; at && !kept[at.index]; at = at.parent) kept[at.index] = 1;
    }
    const lines: Line[] = [];
    const stack = [{ nodes: this.#roots.filter(({ index }) => kept[index]), at: 0 }];
    for (let level = stack.at(-1); level; level = stack.at(-1)) {
      const node = level.nodes[level.at++];
      if (!node) {
        stack.pop();
        continue;
      }
      const below = node.children.filter(({ index }) => kept[index]);
      const open = below.length > 0 ? !closed.has(node) : undefined;
      lines.push({ node, position: level.at, siblings: level.nodes.length, open, context: !matches[node.index] });
      if (open) stack.push({ nodes: below, at: 0 });
    }
    return { lines, matches: found };
  }
}
