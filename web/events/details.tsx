import { useEffect, useState } from "preact/hooks";
import type { EventView, Row } from "../../src/dashboard/wire.ts";
import { Chain, Kind, Problem } from "../parts.tsx";
import { get, useLoad } from "../server.ts";
import { block, plain } from "../text.ts";

/** A held arrow key passes over many events, and the server reads the log for each that is asked for. */
const SETTLE_MS = 80;
const IN_HEADING = ["seq", "type", "decision", "run"];

function Whole({ run, seq, onPick }: { run: string; seq: number; onPick(seq: number): void }) {
  const { value, error } = useLoad(() => get<EventView>(`/runs/${run}/events/${seq}`), [seq]);
  if (!value) return <Problem error={error} />;
  const fields = Object.entries(value.event ?? {}).filter(([name]) => !IN_HEADING.includes(name));
  return (
    <>
      <h3>What led to it</h3>
      <Chain steps={value.chain} onPick={onPick} />
      <h3>As recorded</h3>
      <dl class="fields">
        {fields.map(([name, field]) => (
          <div key={name}>
            <dt>{plain(name)}</dt>
            <dd>
              <code>{block(typeof field === "string" ? field : JSON.stringify(field, null, 2))}</code>
            </dd>
          </div>
        ))}
      </dl>
    </>
  );
}

export function Details({ run, row, onPick }: { run: string; row?: Row; onPick(seq: number): void }) {
  const [settled, setSettled] = useState<Row>();
  useEffect(() => {
    const timer = setTimeout(() => setSettled(row), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [row]);
  return (
    <aside class="details" aria-label="The selected event">
      {row ? (
        <h2>
          Event {row.seq} <Kind row={row} />
        </h2>
      ) : (
        <p class="muted">Select an event to see all that was recorded, and what led to it.</p>
      )}
      {row && row === settled && <Whole run={run} seq={row.seq} onPick={onPick} />}
    </aside>
  );
}
