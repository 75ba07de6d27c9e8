import { useState } from "preact/hooks";
import type { HeldBrief, RunView } from "../src/dashboard/wire.ts";
import { Chip, useNow } from "./parts.tsx";
import { plain, span } from "./text.ts";

const AT_A_TIME = 50;

export const isLive = ({ status }: RunView) => status === "live" || status === "paused";

function Runs({ title, runs, current }: { title: string; runs: RunView[]; current?: string }) {
  const [most, setMost] = useState(AT_A_TIME);
  const now = useNow();
  if (runs.length === 0) return null;
  return (
    <section aria-label={`${title} runs`}>
      <h2>
        {title} <span>{runs.length}</span>
      </h2>
      <ul>
        {runs.slice(0, most).map(({ id, status, agent, command, started }) => (
          <li key={id}>
            <a class="run" href={`#/runs/${id}`} aria-current={id === current ? "page" : undefined}>
              <span class={`dot ${status}`} role="img" aria-label={status} title={status} />
              <strong>{plain(agent ?? "unknown")}</strong>
              <span class="muted">
                {plain(id.slice(0, 6))} · {span(now - Date.parse(started))}
              </span>
              <code>{plain(command)}</code>
            </a>
          </li>
        ))}
      </ul>
      {runs.length > most && (
        <button type="button" class="link" onClick={() => setMost(most + AT_A_TIME)}>
          Show more
        </button>
      )}
    </section>
  );
}

interface Props {
  runs: RunView[];
  held: HeldBrief[];
  /** A run's id, or `approvals`. */
  current?: string;
  onKillAll(): void;
}

export function Sidebar({ runs, held, current, onKillAll }: Props) {
  const [query, setQuery] = useState("");
  const wanted = query.trim().toLowerCase();
  const found = runs.filter((run) => Object.values(run).join(" ").toLowerCase().includes(wanted)).reverse();
  return (
    <nav class="sidebar" aria-label="Runs and approvals">
      <div class="brand">
        <img src="/icon.svg" alt="" width="26" height="26" />
        Cofferdam
      </div>
      <a class="inbox" href="#/approvals" aria-current={current === "approvals" ? "page" : undefined}>
        Approvals
        <span aria-live="polite">{held.length > 0 && <Chip tone="warn">{held.length} waiting</Chip>}</span>
      </a>
      <button type="button" class="danger everything" onClick={onKillAll}>
        Kill all runs
      </button>
      <input
        type="search"
        placeholder="Find a run"
        aria-label="Find a run"
        onInput={(event) => setQuery(event.currentTarget.value)}
      />
      <div class="runs">
        <Runs title="Live" runs={found.filter(isLive)} current={current} />
        <Runs title="Past" runs={found.filter((run) => !isLive(run))} current={current} />
      </div>
    </nav>
  );
}
