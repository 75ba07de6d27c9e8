/** An ARIA tree that holds only the lines in view. */
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Kind } from "../parts.tsx";
import { clock, plain } from "../text.ts";
import { type Line, type Node, toneOf } from "./model.ts";

/** In pixels, as in events.css. */
const HEIGHT = 28;
/** Browsers have a tallest element. Past this, a pixel of scrolling moves the lines by more than one. */
const TALLEST = 8_000_000;
const SPARE = 8;
const DEEPEST = 12;

interface Props {
  lines: Line[];
  selected?: Node;
  /** Each new value is scrolled to once. */
  reveal?: { node: Node };
  onSelect(node: Node): void;
  onToggle(node: Node): void;
  /** The person has begun to look around. */
  onRoam(): void;
}

function Content({ line: { node, open } }: { line: Line }) {
  const { row, depth, parent, alarming } = node;
  const isLost = !parent && row.parent !== row.seq;
  return (
    <>
      <span class="seq">{row.seq}</span>
      <span class="time">{clock(row.time)}</span>
      <span class="guides" style={{ width: `calc(${Math.min(depth, DEEPEST)} * var(--indent))` }} />
      <span class={`twisty${open === false && alarming ? " alarming" : ""}`} />
      <Kind row={row} />
      <code>
        {depth > DEEPEST && `[under ${row.parent}] `}
        {isLost && `[its cause, ${row.parent}, is missing] `}
        {plain(row.text)}
      </code>
    </>
  );
}

export function TreeView({ lines, selected, reveal, onSelect, onToggle, onRoam }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(0);
  const [view, setView] = useState(0);
  const total = lines.length * HEIGHT;
  const height = Math.min(total, TALLEST);
  const scale = total > height ? (total - view) / (height - view) : 1;
  const scrolled = Math.max(0, Math.min(top, height - view));
  const offset = scrolled * scale;
  const indexOf = (node?: Node) => (node ? lines.findIndex((line) => line.node === node) : -1);
  const current = indexOf(selected);

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setView(box.current?.clientHeight ?? 0));
    if (box.current) observer.observe(box.current);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    const start = indexOf(reveal?.node) * HEIGHT;
    if (!box.current || start < 0 || view === 0) return;
    if (start < offset) box.current.scrollTop = Math.floor(start / scale);
    else if (start + HEIGHT > offset + view) box.current.scrollTop = Math.ceil((start + HEIGHT - view) / scale);
    setTop(box.current.scrollTop);
  }, [reveal, view === 0]);

  function onKeyDown(event: KeyboardEvent) {
    const line = lines[current];
    const page = Math.max(1, Math.floor(view / HEIGHT) - 1);
    const move = (to: number) => {
      const next = lines[Math.max(0, Math.min(lines.length - 1, to))];
      if (next) onSelect(next.node);
    };
    const toggle = () => line?.open !== undefined && onToggle(line.node);
    const keys: Record<string, () => unknown> = {
      ArrowDown: () => move(current + 1),
      ArrowUp: () => move(current - 1),
      PageDown: () => move(current + page),
      PageUp: () => move(current - page),
      Home: () => move(0),
      End: () => move(lines.length - 1),
      ArrowRight: () => (line?.open ? move(current + 1) : toggle()),
      ArrowLeft: () => (line?.open ? toggle() : line?.node.parent && onSelect(line.node.parent)),
      Enter: toggle,
      " ": toggle,
    };
    if (!Object.hasOwn(keys, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]?.();
  }

  function onClick({ target }: MouseEvent) {
    const element = target as HTMLElement;
    const line = lines[Number(element.closest<HTMLElement>("[data-at]")?.dataset.at)];
    if (line) (line.open !== undefined && element.matches(".twisty") ? onToggle : onSelect)(line.node);
  }

  const first = Math.max(0, Math.floor(offset / HEIGHT) - SPARE);
  const end = Math.min(lines.length, Math.ceil((offset + view) / HEIGHT) + SPARE);
  const shown = Array.from({ length: Math.max(0, end - first) }, (_, n) => first + n);
  // A screen reader needs the current line even when it is out of view.
  if (current >= end) shown.push(current);
  else if (current >= 0 && current < first) shown.unshift(current);
  return (
    <div
      ref={box}
      class="tree"
      role="tree"
      aria-label="Events"
      aria-activedescendant={current >= 0 ? `event-${selected?.index}` : undefined}
      tabIndex={0}
      onScroll={(event) => setTop(event.currentTarget.scrollTop)}
      onWheel={onRoam}
      onPointerDown={onRoam}
      onKeyDown={onKeyDown}
      onClick={onClick}
    >
      <div role="none" style={{ height: `${height}px` }}>
        {shown.map((at) => {
          const line = lines[at] as Line;
          const { node, position, siblings, open, context } = line;
          return (
            // biome-ignore lint/a11y/useFocusableInteractive: the tree keeps the focus, and names its active descendant.
            <div
              key={node.index}
              id={`event-${node.index}`}
              data-at={at}
              class={`line ${toneOf(node.row)}${context ? " context" : ""}`}
              style={{ top: `${scrolled + at * HEIGHT - offset}px` }}
              role="treeitem"
              aria-level={node.depth + 1}
              aria-posinset={position}
              aria-setsize={siblings}
              aria-expanded={open}
              aria-selected={at === current}
            >
              <Content line={line} />
            </div>
          );
        })}
      </div>
    </div>
  );
}
