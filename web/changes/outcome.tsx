import type { AppliedView } from "../../src/dashboard/wire.ts";
import { Notice } from "../parts.tsx";
import { count, plain } from "../text.ts";

const MOST_LISTED = 50;

function List({ title, items }: { title: string; items: string[] }) {
  if (items.length === 0) return null;
  return (
    <>
      <p>{title}</p>
      <ul>
        {items.slice(0, MOST_LISTED).map((item) => (
          <li key={item}>
            <code>{plain(item)}</code>
          </li>
        ))}
        {items.length > MOST_LISTED && <li>and {items.length - MOST_LISTED} more</li>}
      </ul>
    </>
  );
}

export function Outcome({ outcome, onKeepBoth }: { outcome: AppliedView; onKeepBoth(): void }) {
  const { applied, conflicts, canKeepBoth, merged, kept, beside, flagged } = outcome;
  if (conflicts.length > 0) {
    return (
      <Notice tone="bad">
        <List title="Nothing was applied." items={conflicts.map(({ path, reason }) => `${path}: ${reason}`)} />
        {canKeepBoth ? (
          <p>
            Untick those, or get the sandbox's versions beside yours, as <code>NAME.sandbox</code>:{" "}
            <button type="button" onClick={onKeepBoth}>
              Keep both
            </button>
          </p>
        ) : (
          <p>Reload, and read the changes as they are now.</p>
        )}
      </Notice>
    );
  }
  const commits = flagged.map(({ commit, paths }) => `${commit.slice(0, 12)}: ${paths.join(", ") || "not examined"}`);
  return (
    <Notice tone={flagged.length + kept.length > 0 ? "warn" : "good"}>
      <p>Applied {count(applied, "change")}.</p>
      <List title="Merged with your own edits:" items={merged} />
      <List title="In conflict, so your version stays:" items={kept} />
      <List title="The sandbox's version is beside it:" items={beside} />
      <List
        title="These commits change files that apply holds back. Read each before you check it out:"
        items={commits}
      />
    </Notice>
  );
}
