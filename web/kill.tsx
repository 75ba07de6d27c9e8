import { useState } from "preact/hooks";
import type { KilledView } from "../src/dashboard/wire.ts";
import { Dialog, Notice, Problem } from "./parts.tsx";
import { post, useAction } from "./server.ts";
import { count, plain } from "./text.ts";

export type Target = { run: string } | { all: true };

function Outcome({ killed }: { killed: KilledView[] }) {
  const remarks = killed.flatMap(({ id, forced, problems }) =>
    [...(forced ? ["its supervisor did not answer, so it was ended from outside"] : []), ...problems].map(
      (remark) => `${id}: ${remark}`,
    ),
  );
  return (
    <Notice tone={killed.some(({ problems }) => problems.length > 0) ? "bad" : "good"}>
      <p>{killed.length > 0 ? `Killed ${count(killed.length, "run")}.` : "Nothing was live."}</p>
      {remarks.map((remark) => (
        <p key={remark}>{plain(remark)}</p>
      ))}
    </Notice>
  );
}

export function KillDialog({ target, onClose }: { target: Target; onClose(): void }) {
  const [reason, setReason] = useState("");
  const { value: killed, error, busy, run } = useAction<KilledView[]>();
  const submit = (event: Event) => {
    event.preventDefault();
    if (!killed) run(() => post("/kill", { target, reason }));
  };
  return (
    <Dialog title={"run" in target ? `Kill run ${plain(target.run)}?` : "Kill every live run?"} onClose={onClose}>
      <form onSubmit={submit}>
        <p>
          This cuts the network, freezes every process, revokes the credentials and destroys the sandbox. The log and
          unapplied work are kept.
        </p>
        <label>
          Reason, for the log
          <input
            maxLength={1000}
            readOnly={Boolean(killed)}
            onInput={(event) => setReason(event.currentTarget.value)}
          />
        </label>
        <Problem error={error} />
        {killed && <Outcome killed={killed} />}
        <div class="buttons">
          <button type="button" onClick={onClose}>
            {killed || busy ? "Close" : "Cancel"}
          </button>
          {!killed && (
            <button type="submit" class="danger solid" aria-disabled={busy}>
              {busy ? "Killing…" : "Kill"}
            </button>
          )}
        </div>
      </form>
    </Dialog>
  );
}
