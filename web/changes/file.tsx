import { useMemo } from "preact/hooks";
import type { FileView } from "../../src/dashboard/wire.ts";
import { Chip, Problem } from "../parts.tsx";
import { useAction } from "../server.ts";
import { block, plain } from "../text.ts";

export const TONES = { added: "good", modified: "info", deleted: "bad" } as const;

interface PatchLine {
  kind: "added" | "removed" | "same" | "note";
  text: string;
  before?: number;
  after?: number;
}

function parse(patch: string): PatchLine[] {
  const lines: PatchLine[] = [];
  let [before, after, isInHunk] = [0, 0, false];
  for (const text of patch.replace(/\n$/, "").split("\n")) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    isInHunk = hunk !== null || (isInHunk && !text.startsWith("diff "));
    if (isInHunk && text.startsWith("+")) lines.push({ kind: "added", text, after: after++ });
    else if (isInHunk && text.startsWith("-")) lines.push({ kind: "removed", text, before: before++ });
    else if (isInHunk && text.startsWith(" ")) lines.push({ kind: "same", text, before: before++, after: after++ });
    else if (!/^(diff |index |--- |\+\+\+ |\w+ file mode 100644|$)/.test(text)) lines.push({ kind: "note", text });
  }
  return lines;
}

function Patch({ patch }: { patch: string }) {
  const rows = () =>
    parse(patch).map(({ kind, text, before, after }, at) => (
      <div key={at} class={kind}>
        <span>{before}</span>
        <span>{after}</span>
        <code>{block(text.replace(/\r$/, "␍"))}</code>
      </div>
    ));
  return <div class="patch">{useMemo(rows, [patch])}</div>;
}

interface Props {
  file: FileView;
  ticked: boolean;
  /** Undefined for a file that cannot be applied. */
  onTick?(): void;
  /** Undefined once as much has been fetched as can be. */
  onMore?(): Promise<void>;
}

export function File({ file, ticked, onTick, onMore }: Props) {
  const { path, status, type, patch, added, removed, leftOut, why, cut, stamp } = file;
  const more = useAction<void>();
  return (
    <section class="card" aria-label={plain(path)}>
      <header>
        <label>
          <input type="checkbox" checked={ticked} disabled={!onTick} onChange={onTick} />
          <code>{plain(path)}</code>
        </label>
        <Chip tone={TONES[status]}>{type === "file" ? status : `${status} ${type}`}</Chip>
        {leftOut && <Chip tone="warn">{ticked ? "released" : "left out"}</Chip>}
        <span class="stat">
          <ins>+{added}</ins> <del>−{removed}</del>
        </span>
      </header>
      {why && (
        <p class="remark warn">
          Left out{onTick && " unless you tick it"}, as {why}.{onTick && " Read it first."}
        </p>
      )}
      {!stamp && <p class="remark warn">It changed while it was being read. Reload to see it.</p>}
      <Patch patch={patch} />
      {cut && (
        <p class="remark warn">
          Not all of this change is shown.{" "}
          {onMore ? (
            <button type="button" class="link" onClick={() => more.run(onMore)}>
              Show the rest
            </button>
          ) : (
            <>
              Read it with <code>cofferdam diff</code>.
            </>
          )}
        </p>
      )}
      <Problem error={more.error} />
    </section>
  );
}
