/** Small pieces that several views share. */
import type { ComponentChildren } from "preact";
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Row, Step } from "../src/dashboard/wire.ts";
import { toneOf } from "./events/model.ts";
import { block, count, plain } from "./text.ts";

type Children = { children?: ComponentChildren };
export type Tone = "good" | "warn" | "bad" | "info" | "quiet";

export const Chip = ({ tone = "quiet", children }: Children & { tone?: Tone }) => (
  <span class={`chip ${tone}`}>{children}</span>
);

export const Notice = ({ tone, children }: Children & { tone: Tone }) => (
  <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
    {children}
  </div>
);

export const Problem = ({ error }: { error?: Error }) =>
  error ? (
    <Notice tone="bad">
      <p class="wrapped">{block(error.message)}</p>
    </Notice>
  ) : null;

export const Empty = ({ title, children }: Children & { title: string }) => (
  <div class="empty">
    <h2>{title}</h2>
    <p>{children}</p>
  </div>
);

export function useNow(): number {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return now;
}

export const Kind = ({ row }: { row: Row }) => (
  <Chip tone={toneOf(row)}>{plain([row.type, row.decision].filter(Boolean).join(" "))}</Chip>
);

/** What led to an event, from the run's start down. */
export function Chain({ steps, onPick }: { steps: Step[]; onPick?(seq: number): void }) {
  return (
    <ol class="chain" aria-label="What led to it">
      {steps.map((step) => (
        <li key={step.seq} class={toneOf(step)}>
          {step.skipped && <p class="muted">{count(step.skipped, "step")} left out</p>}
          <Kind row={step} />
          {onPick ? (
            <button type="button" class="link" onClick={() => onPick(step.seq)}>
              #{step.seq}
            </button>
          ) : (
            <span class="muted">#{step.seq}</span>
          )}
          <code>{plain(step.text)}</code>
        </li>
      ))}
    </ol>
  );
}

/** Modal while it is mounted. The browser keeps the focus inside, and closes it on Escape. */
export function Dialog({ title, onClose, children }: Children & { title: string; onClose(): void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useLayoutEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    const element = dialog.current;
    element?.showModal();
    return () => {
      element?.close();
      opener?.focus();
    };
  }, []);
  return (
    <dialog ref={dialog} aria-labelledby={heading} onClose={onClose}>
      <h2 id={heading}>{title}</h2>
      {children}
    </dialog>
  );
}
