import { useEffect, useMemo, useState } from "preact/hooks";
import { Notice, Problem } from "../parts.tsx";
import { count, plain } from "../text.ts";
import { Details } from "./details.tsx";
import type { Log } from "./log.ts";
import { type Filter, isFiltering, type Node } from "./model.ts";
import { TreeView } from "./tree.tsx";

export function Events({ run, log, live }: { run: string; log: Log; live: boolean }) {
  const { tree, damaged, torn } = log;
  const size = tree.nodes.length;
  const [filter, setFilter] = useState<Filter>({ query: "", type: "", notable: false });
  const [closed, setClosed] = useState<ReadonlySet<Node>>(new Set());
  const [selected, setSelected] = useState<Node>();
  const [reveal, setReveal] = useState<{ node: Node }>();
  const [follows, setFollows] = useState(live);
  const { lines, matches } = useMemo(() => tree.lines(filter, closed), [size, filter, closed]);

  function select(node: Node | undefined) {
    if (!node) return;
    const opened = new Set(closed);
    for (let at = node.parent; at; at = at.parent) opened.delete(at);
    if (opened.size < closed.size) setClosed(opened);
    setFollows(false);
    setSelected(node);
    setReveal({ node });
  }

  function toggle(node: Node) {
    const next = new Set(closed);
    if (!next.delete(node)) next.add(node);
    setClosed(next);
    setSelected(node);
  }

  /** All is opened, or a match could lie hidden in a closed branch. */
  function narrow(change: Partial<Filter>) {
    setFilter({ ...filter, ...change });
    setClosed(new Set());
  }

  useEffect(() => {
    const node = selected && lines.some((line) => line.node === selected) ? selected : lines[0]?.node;
    if (node) setReveal({ node });
  }, [filter]);
  useEffect(() => {
    if (!follows || lines.length === 0) return;
    setReveal({ node: lines.reduce((newest, line) => (line.node.index > newest.node.index ? line : newest)).node });
  }, [follows, lines]);
  useEffect(() => {
    // Whoever opens a run that was stopped wants to know why.
    const last = (type: string) => tree.nodes.findLast(({ row }) => row.type === type);
    if (log.ended && !selected && tree.has("kill")) select(last("tripwire") ?? last("kill"));
  }, [log.ended]);

  const collapse = () => setClosed(new Set(tree.nodes.filter(({ depth, children }) => depth > 0 && children.length)));
  return (
    <>
      <Problem error={log.error} />
      {(damaged > 0 || torn) && (
        <Notice tone="warn">
          {damaged > 0 && `${count(damaged, "line")} of this log could not be read. `}
          {torn && "Its last line was cut off. "}
          All the rest is shown.
        </Notice>
      )}
      <div class="events">
        <div class="toolbar">
          <input
            type="search"
            placeholder="Search events"
            aria-label="Search events"
            onInput={(event) => narrow({ query: event.currentTarget.value })}
          />
          <select aria-label="Type" onChange={(event) => narrow({ type: event.currentTarget.value })}>
            <option value="">All types</option>
            {[...tree.types].sort().map((type) => (
              <option key={type} value={type}>
                {plain(type)}
              </option>
            ))}
          </select>
          <button type="button" aria-pressed={filter.notable} onClick={() => narrow({ notable: !filter.notable })}>
            Refusals and alarms
          </button>
          <button type="button" onClick={closed.size > 0 ? () => setClosed(new Set()) : collapse}>
            {closed.size > 0 ? "Expand all" : "Collapse all"}
          </button>
          {live && (
            <button type="button" aria-pressed={follows} onClick={() => setFollows(!follows)}>
              Follow
            </button>
          )}
          <span class="muted tally">
            {isFiltering(filter) && `${matches.toLocaleString("en")} of `}
            {count(size, "event")}
            {!log.loaded && ", loading…"}
          </span>
        </div>
        <TreeView
          {...{ lines, selected, reveal }}
          onSelect={select}
          onToggle={toggle}
          onRoam={() => setFollows(false)}
        />
        <Details run={run} row={selected?.row} onPick={(seq) => select(tree.find(seq))} />
      </div>
    </>
  );
}
