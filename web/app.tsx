import { useEffect, useState } from "preact/hooks";
import type { HeldList, RunView } from "../src/dashboard/wire.ts";
import { Approvals } from "./approvals.tsx";
import { KillDialog, type Target } from "./kill.tsx";
import { Empty, Problem } from "./parts.tsx";
import { RunPage } from "./run.tsx";
import { Refusal, usePoll } from "./server.ts";
import { isLive, Sidebar } from "./sidebar.tsx";
import { SignIn } from "./sign-in.tsx";

function useRoute(): string[] {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const update = () => setHash(location.hash);
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return hash.split("/").slice(1);
}

export function App() {
  const [page, id, tab] = useRoute();
  const { value: runs, error } = usePoll<RunView[]>("/runs");
  const approvals = usePoll<HeldList>("/approvals");
  const [target, setTarget] = useState<Target>();
  const held = approvals.value?.held ?? [];
  const newest = runs?.findLast(isLive) ?? runs?.at(-1);
  const run = page === "runs" ? runs?.find((one) => one.id === id) : undefined;

  useEffect(() => {
    // The address names the run, so that a newer one never takes its place under the pointer.
    if (!page && newest && !location.hash.startsWith("#code=")) location.replace(`#/runs/${newest.id}`);
  }, [page, newest]);
  useEffect(() => {
    document.title = held.length > 0 ? `(${held.length}) Cofferdam` : "Cofferdam";
  }, [held.length]);

  if (error instanceof Refusal && error.status === 401) return <SignIn />;
  return (
    <div class="shell">
      <button type="button" class="skip" onClick={() => document.querySelector("main")?.focus()}>
        Skip to the content
      </button>
      <Sidebar runs={runs ?? []} held={held} current={run?.id ?? page} onKillAll={() => setTarget({ all: true })} />
      <main tabIndex={-1}>
        <Problem error={error ?? approvals.error} />
        {page === "approvals" ? (
          approvals.value && <Approvals {...approvals.value} />
        ) : run ? (
          <RunPage key={run.id} run={run} tab={tab} held={held} onKill={() => setTarget({ run: run.id })} />
        ) : (
          runs &&
          (page || !newest) && (
            <Empty title={newest ? "There is no such run" : "Nothing has run yet"}>
              Start one with <code>cofferdam run -- COMMAND</code>, and it appears here.
            </Empty>
          )
        )}
      </main>
      {target && <KillDialog target={target} onClose={() => setTarget(undefined)} />}
    </div>
  );
}
