import { useState } from "preact/hooks";
import type { AppliedView, DiffView } from "../../src/dashboard/wire.ts";
import { Dialog, Empty, Problem } from "../parts.tsx";
import { post, useAction, useLoad } from "../server.ts";
import { Outcome } from "./outcome.tsx";
import { Review } from "./review.tsx";

function Discard({ run, onClose, onDone }: { run: string; onClose(): void; onDone(): void }) {
  const discarding = useAction<void>();
  const discard = () => discarding.run(() => post(`/runs/${run}/discard`).then(onDone).then(onClose));
  return (
    <Dialog title={`Discard the changes of run ${run}?`} onClose={onClose}>
      <p>All of its unapplied work is deleted, ticked or not, and cannot be brought back. The log stays.</p>
      <Problem error={discarding.error} />
      <div class="buttons">
        <button type="button" onClick={onClose}>
          Cancel
        </button>
        <button type="button" class="danger solid" aria-disabled={discarding.busy} onClick={discard}>
          Discard
        </button>
      </div>
    </Dialog>
  );
}

export function Changes({ run, live }: { run: string; live: boolean }) {
  const { value: diff, error, reload } = useLoad(() => post<DiffView>(`/runs/${run}/diff`), []);
  const [applied, setApplied] = useState<AppliedView>();
  const [isAsking, setAsking] = useState(false);
  const isAny = diff && (diff.files.length > 0 || diff.git || diff.leftOut.length > 0);
  const refresh = (outcome?: AppliedView) => {
    setApplied(outcome);
    reload();
  };
  const buttons = (
    <>
      <button type="button" onClick={() => refresh()}>
        Reload
      </button>
      {live && <span class="muted">The run is live. What it writes after this reading is not applied.</span>}
      {!live && (isAny || error) && (
        <button type="button" class="danger apart" onClick={() => setAsking(true)}>
          Discard all
        </button>
      )}
    </>
  );
  return (
    <>
      {applied && <Outcome outcome={applied} onKeepBoth={reload} />}
      {isAny ? (
        <Review run={run} diff={diff} onApplied={refresh}>
          {buttons}
        </Review>
      ) : (
        <>
          <div class="toolbar">{buttons}</div>
          <Problem error={error} />
          {!error && <Empty title={diff ? "No unapplied changes" : "Reading the changes…"} />}
        </>
      )}
      {isAsking && <Discard run={run} onClose={() => setAsking(false)} onDone={() => refresh()} />}
    </>
  );
}
