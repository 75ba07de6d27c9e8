/**
 * An answer must land on the action that was read. So the list has no buttons and its entries keep their places, and
 * the action that is open stays open, even once it is over, until the person opens another.
 */
import { useRef, useState } from "preact/hooks";
import type { HeldBrief, HeldList, HeldView } from "../src/dashboard/wire.ts";
import { Chain, Chip, Empty, Notice, Problem, useNow } from "./parts.tsx";
import { get, post, useAction, useLoad } from "./server.ts";
import { block, plain, span } from "./text.ts";

const EXTENTS: Record<string, { uses?: number; for?: string }> = {
  "this once": {},
  "5 times in all": { uses: 5 },
  "for 10 minutes": { for: "10m" },
  "for an hour": { for: "1h" },
};

const Left = ({ expires }: { expires: string }) => <>{span(Date.parse(expires) - useNow())}</>;

function Answer({ id, expires, isHeld }: { id: string; expires: string; isHeld: boolean }) {
  const [extent, setExtent] = useState("");
  const [reason, setReason] = useState("");
  const { value: verdict, error, busy, run } = useAction<string>();
  const answer = (approved: boolean) =>
    run(async () => {
      await post(`/approvals/${id}`, { approved, reason, ...(approved && EXTENTS[extent]) });
      return approved ? "Approved." : "Denied.";
    });
  if (verdict) return <Notice tone="good">{verdict}</Notice>;
  if (!isHeld && !busy && !error) return <Notice tone="warn">This action is no longer held.</Notice>;
  return (
    <>
      <Problem error={error} />
      <fieldset class="answer" disabled={busy || !isHeld}>
        <legend>
          With no answer, it is denied in <Left expires={expires} />.
        </legend>
        <input
          placeholder="Reason (the workload is told)"
          aria-label="Reason"
          maxLength={500}
          onInput={(event) => setReason(event.currentTarget.value)}
        />
        <button type="button" class="danger" onClick={() => answer(false)}>
          Deny
        </button>
        <select aria-label="Approve exactly this action" onChange={(event) => setExtent(event.currentTarget.value)}>
          {Object.keys(EXTENTS).map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <button type="button" class="primary" onClick={() => answer(true)}>
          Approve
        </button>
      </fieldset>
    </>
  );
}

function Action({ brief: { id, run }, isHeld }: { brief: HeldBrief; isHeld: boolean }) {
  const { value, error } = useLoad(() => get<HeldView>(`/runs/${run}/approvals/${id}`), []);
  if (!value) return <Problem error={error} />;
  const { target, agent, tenant, reason, shown, chain, expires } = value;
  return (
    <>
      <h2>
        <code>{plain(target)}</code>
      </h2>
      <p class="muted">
        Agent {plain(agent)} of tenant {plain(tenant)}, in run <a href={`#/runs/${run}`}>{run}</a>. Held because:{" "}
        {plain(reason)}
      </p>
      <h3>What led to it</h3>
      <Chain steps={chain} />
      <h3>Exactly what will happen</h3>
      {Object.entries(shown).map(([label, text]) => (
        <section key={label} class="card">
          <header>{plain(label)}</header>
          <pre>{block(text)}</pre>
        </section>
      ))}
      <Answer id={id} expires={expires} isHeld={isHeld} />
    </>
  );
}

export function Approvals({ held, silent }: HeldList) {
  const seen = useRef(new Map<string, HeldBrief>()).current;
  for (const one of held) seen.set(one.id, one);
  const [chosen, setChosen] = useState<HeldBrief>();
  const open = chosen ?? [...seen.values()][0];
  const waiting = new Set(held.map(({ id }) => id));
  const isHeld = ({ id, run }: HeldBrief) => waiting.has(id) || silent.includes(run);
  return (
    <>
      <header class="heading ruled">
        <h1>Approvals</h1>
      </header>
      {silent.length > 0 && (
        <Notice tone="warn">No reply from {silent.join(", ")}, so what is held there may be missing.</Notice>
      )}
      {open ? (
        <div class="approvals">
          <ul aria-label="Held actions">
            {[...seen.values()].map((one) => (
              <li key={one.id}>
                <button type="button" aria-current={one.id === open.id} onClick={() => setChosen(one)}>
                  <code>{plain(one.target)}</code>
                  <Chip tone={isHeld(one) ? "warn" : "quiet"}>
                    {isHeld(one) ? <Left expires={one.expires} /> : "over"}
                  </Chip>
                  <span class="muted">
                    {plain(one.agent)} · {one.run.slice(0, 6)}
                  </span>
                </button>
              </li>
            ))}
          </ul>
          <article class="scroller" key={open.id} aria-label="The held action">
            <Action brief={open} isHeld={isHeld(open)} />
          </article>
        </div>
      ) : (
        <Empty title="Nothing is held">
          Where a policy says <code>ask</code>, the action waits here for your answer.
        </Empty>
      )}
    </>
  );
}
