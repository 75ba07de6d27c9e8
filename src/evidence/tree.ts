/** A log as a tree. Nothing here recurses, since a workload chooses how deep its processes nest. */
import { basename } from "node:path";
import { printable } from "../text.ts";
import { describeEvent } from "./chain.ts";
import type { RunEvent } from "./events.ts";

/** Below this depth the drawing starts again at the left, and each line names its parent. */
const DEEPEST = 12;
const FOLD = { above: 200, alike: 3, siblings: 60 };

export interface Node {
  seq: number;
  time: string;
  text: string;
  /** Siblings with the same one are alike. */
  likeness: string;
  depth: number;
  parent?: Node;
  children?: Node[];
  /** It passed the filter, or leads to an event that did. */
  kept?: boolean;
  /** Something other than a plain allowed action happened here, or below. */
  notable?: boolean;
}

function likenessOf({ type, decision, target, argv, action }: RunEvent): string {
  const subject = Array.isArray(argv) ? basename(String(argv[0])) : target;
  return [type, decision, action, subject].filter(Boolean).join(" ").slice(0, 120);
}

const isNotable = ({ type, decision, failed, routine }: RunEvent) =>
  (decision === "deny" && !routine) ||
  decision === "ask" ||
  failed === true ||
  /^(?:tripwire|kill|approval|limit|policy|run\.)/.test(type);

export class Tree {
  /** `run.start`, and any event whose parent is lost. */
  readonly roots: Node[] = [];
  readonly #nodes = new Map<number, Node>();

  get size(): number {
    return this.#nodes.size;
  }

  /** Gives the nodes that are kept because of this event: those ancestors that were not yet, then its own. */
  add(event: RunEvent, keep = true): Node[] {
    const { seq, time } = event;
    const parent = this.#nodes.get(event.parent);
    const lost = !parent && event.parent !== seq ? ` [its cause, ${event.parent}, is missing]` : "";
    const text = describeEvent(event) + lost;
    const node: Node = { seq, time, text, likeness: likenessOf(event), depth: parent ? parent.depth + 1 : 0, parent };
    this.#nodes.set(seq, node);
    if (parent) parent.children ??= [];
    (parent?.children ?? this.roots).push(node);
    if (isNotable(event)) for (let at: Node | undefined = node; at && !at.notable; at = at.parent) at.notable = true;
    const kept: Node[] = [];
    for (let at: Node | undefined = node; keep && at && !at.kept; at = at.parent) {
      at.kept = true;
      kept.push(at);
    }
    return kept.reverse();
  }

  /** In a long log, unless `all` is set, siblings that are alike are counted after the first few. */
  *draw({ all = false } = {}): Generator<string> {
    const arrange = all || this.size <= FOLD.above ? (nodes: Node[]) => nodes : folded;
    const level = (nodes: Node[] = [], indent = "") => ({
      rows: arrange(nodes.filter(({ kept }) => kept)),
      indent,
      at: 0,
    });
    const stack = [level(this.roots)];
    for (let top = stack.at(-1); top; top = stack.at(-1)) {
      const row = top.rows[top.at++];
      if (row === undefined) {
        stack.pop();
        continue;
      }
      const depth = stack.length - 1;
      const [branch, below] = depth === 0 ? ["", ""] : top.at === top.rows.length ? ["└ ", "  "] : ["├ ", "│ "];
      if (typeof row === "string") {
        yield `${" ".repeat(MARGIN)}${top.indent}${branch}${row}`;
        continue;
      }
      yield formatNode(row, top.indent + branch, depth > DEEPEST);
      if (row.children)
        stack.push(level(row.children, depth && depth % DEEPEST === 0 ? `⋯${depth} ` : top.indent + below));
    }
  }
}

const MARGIN = "123456 12:00:00.000 ".length;

function formatNode({ seq, time, text, parent }: Node, indent: string, namesParent: boolean): string {
  const cause = namesParent && parent ? ` [under ${parent.seq}]` : "";
  return `${`${seq}`.padStart(6)} ${printable(time.slice(11, 23))} ${indent}${text}${cause}`;
}

/** For lines in the order of time, where the one above may be no relation. */
export function formatInOrder(node: Node, above: Node | undefined): string {
  const isClear = node.parent === above || (node.parent === above?.parent && node.depth <= DEEPEST);
  return formatNode(node, "  ".repeat(Math.min(node.depth, DEEPEST)), !isClear);
}

/** What leads to anything notable is never folded, but for the very same refusal over again. */
function folded(siblings: Node[]): (Node | string)[] {
  const seen = new Map<string, number>();
  const hidden = new Map<string, number>();
  let plain = 0;
  const shown = siblings.filter(({ likeness, text, notable, children }) => {
    if (notable && children) return true;
    const key = notable ? text : likeness;
    const times = (seen.get(key) ?? 0) + 1;
    seen.set(key, times);
    if (times <= FOLD.alike && (notable || ++plain <= FOLD.siblings)) return true;
    const label = times > FOLD.alike && (hidden.has(likeness) || hidden.size < FOLD.siblings) ? likeness : "";
    hidden.set(label, (hidden.get(label) ?? 0) + 1);
    return false;
  });
  const counts = [...hidden].map(
    ([label, count]) => `… ${count} more${label && `: ${printable(label)}`} (--all shows them)`,
  );
  return [...shown, ...counts];
}
