/** One reading of a run's changes. It never changes by itself, and an apply carries the stamps of what it shows. */
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { AppliedView, DiffView, FileView } from "../../src/dashboard/wire.ts";
import { Chip, Notice, Problem } from "../parts.tsx";
import { post, useAction } from "../server.ts";
import { count, plain } from "../text.ts";
import { File, TONES } from "./file.tsx";
import { Outcome } from "./outcome.tsx";

const AT_A_TIME = 100;

const canApply = ({ stamp, leftOut }: FileView) => stamp !== undefined && leftOut !== "in-use";
const usual = (files: FileView[]) =>
  new Set(files.flatMap((file) => (canApply(file) && !file.leftOut ? file.path : [])));

interface Props {
  run: string;
  diff: DiffView;
  onApplied(outcome: AppliedView): void;
  /** Further buttons. */
  children: ComponentChildren;
}

export function Review({ run, diff, onApplied, children }: Props) {
  const { git, leftOut } = diff;
  const [files, setFiles] = useState(diff.files);
  const [whole, setWhole] = useState<string[]>([]);
  const [ticked, setTicked] = useState(() => usual(files));
  const [withGit, setWithGit] = useState(Boolean(git));
  const [most, setMost] = useState(AT_A_TIME);
  const applying = useAction<AppliedView>();
  const chosen = files.filter(({ path }) => ticked.has(path));
  const unread = files.filter(({ path, cut }, at) => ticked.has(path) && (cut || at >= most)).length;
  const isAny = chosen.length > 0 || withGit;

  const apply = (keepBoth: boolean) =>
    applying.run(async () => {
      const paths = [...chosen.map(({ path }) => path), ...((withGit && git?.paths) || [])];
      const shown = [...chosen.flatMap(({ stamp }) => stamp ?? []), ...((withGit && git?.stamps) || [])];
      const outcome = await post<AppliedView>(`/runs/${run}/apply`, { paths, shown, keepBoth });
      if (outcome.conflicts.length === 0) onApplied(outcome);
      return outcome;
    });

  function tick(path: string) {
    const next = new Set(ticked);
    if (!next.delete(path)) next.add(path);
    setTicked(next);
  }

  async function showMore({ path, stamp }: FileView) {
    const now = (await post<DiffView>(`/runs/${run}/diff`, { path })).files.find((file) => file.path === path);
    if (!now || now.stamp !== stamp) throw new Error("The sandbox has changed this file since. Reload to see it.");
    setFiles((all) => all.map((file) => (file.path === path ? { ...file, patch: now.patch, cut: now.cut } : file)));
    setWhole((all) => [...all, path]);
  }

  const label = [chosen.length > 0 && count(chosen.length, "file"), withGit && "git's data"].filter(Boolean);
  return (
    <>
      <div class="toolbar">
        <button type="button" class="primary" disabled={!isAny || applying.busy} onClick={() => apply(false)}>
          {applying.busy ? "Applying…" : `Apply ${label.join(" and ")}`}
        </button>
        <button type="button" onClick={() => setTicked(chosen.length > 0 ? new Set() : usual(files))}>
          {chosen.length > 0 ? "Untick files" : "Tick files"}
        </button>
        {children}
      </div>
      {unread > 0 && <Notice tone="warn">Ticked, but not yet shown in full below: {count(unread, "file")}.</Notice>}
      <Problem error={applying.error} />
      {applying.value?.conflicts[0] && <Outcome outcome={applying.value} onKeepBoth={() => apply(true)} />}
      <div class="scroller">
        {files.slice(0, most).map((file) => (
          <File
            key={file.path}
            file={file}
            ticked={ticked.has(file.path)}
            onTick={canApply(file) ? () => tick(file.path) : undefined}
            onMore={whole.includes(file.path) ? undefined : () => showMore(file)}
          />
        ))}
        {files.length > most && (
          <button type="button" onClick={() => setMost(most + AT_A_TIME)}>
            Show more of the other {count(files.length - most, "file")}
          </button>
        )}
        {git && (
          <section class="card" aria-label="Git's data">
            <header>
              <label>
                <input type="checkbox" checked={withGit} onChange={() => setWithGit(!withGit)} />
                Commits, branches and staged files: {count(git.paths.length, "file")} of git's data
              </label>
            </header>
            {git.refs.slice(0, AT_A_TIME).map(({ path, status }) => (
              <p key={path} class="remark">
                <Chip tone={TONES[status]}>{status}</Chip> <code>{plain(path)}</code>
              </p>
            ))}
            {git.refs.length > AT_A_TIME && <p class="remark">and {git.refs.length - AT_A_TIME} more</p>}
          </section>
        )}
        {leftOut.map(({ why, names, count: all }) => (
          <section key={why} class="card">
            <header>
              <Chip tone="warn">left out</Chip> as {why}
            </header>
            <p class="remark">
              <code>{plain(names.join(", "))}</code>
              {all > names.length && ` and ${all - names.length} more`}
            </p>
          </section>
        ))}
      </div>
    </>
  );
}
