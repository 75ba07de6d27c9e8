import type { HeldBrief, RunView, VerifyView } from "../src/dashboard/wire.ts";
import { Changes } from "./changes/index.tsx";
import { Events } from "./events/index.tsx";
import { useLog } from "./events/log.ts";
import { Chip, Notice, Problem, type Tone } from "./parts.tsx";
import { RadiusView } from "./radius.tsx";
import { get, useLoad } from "./server.ts";
import { isLive } from "./sidebar.tsx";
import { count, plain } from "./text.ts";

const TABS = { events: "Events", changes: "Changes", radius: "Radius" };
const STATUS: Record<RunView["status"], [Tone, string]> = {
  live: ["good", "live"],
  paused: ["warn", "paused"],
  unapplied: ["info", "ended, with unapplied work"],
  ended: ["quiet", "ended"],
};

const intact = ({ status, events }: VerifyView) =>
  ({ open: `log intact up to event ${events}`, crashed: "log intact up to a crash" })[status] ?? "log intact";

interface Props {
  run: RunView;
  tab?: string;
  held: HeldBrief[];
  onKill(): void;
}

export function RunPage({ run, tab = "events", held, onKill }: Props) {
  const { id, isolation, emulated, tenant, task, workspace, started } = run;
  const log = useLog(id);
  // Verifying reads the whole log, so it is done once all has arrived, and again at the run's end.
  const isDue = Boolean(log.loaded || log.error);
  const verify = async () => (isDue ? get<VerifyView>(`/runs/${id}/verify`) : undefined);
  const { value: verified, error } = useLoad(verify, [isDue, log.ended]);
  const waiting = held.filter((one) => one.run === id).length;
  const [tone, status] = STATUS[run.status];
  const tier = isolation === "none" ? "none: on the host" : `${isolation ?? "unknown"}${emulated ? ", emulated" : ""}`;
  const facts = { tier, tenant, task, workspace, started: `${started.slice(0, 19).replace("T", " ")} UTC` };
  return (
    <>
      <header class="heading">
        <div>
          <div class="title">
            <h1>
              {plain(run.agent ?? "unknown")} <code>{plain(id)}</code>
            </h1>
            <Chip tone={tone}>{status}</Chip>
            {log.tree.has("kill") && <Chip tone="bad">killed</Chip>}
            {verified?.intact && <Chip tone="good">{intact(verified)}</Chip>}
            {waiting > 0 && (
              <a class="chip warn" href="#/approvals">
                {count(waiting, "approval")} waiting
              </a>
            )}
          </div>
          <dl class="facts">
            {Object.entries(facts).map(
              ([name, value]) =>
                value && (
                  <div key={name}>
                    <dt>{name}</dt>
                    <dd>{plain(value)}</dd>
                  </div>
                ),
            )}
          </dl>
        </div>
        {isLive(run) && (
          <button type="button" class="danger solid" onClick={onKill}>
            Kill run
          </button>
        )}
      </header>
      <nav class="tabs" aria-label="This run">
        {Object.entries(TABS).map(([name, label]) => (
          <a key={name} href={`#/runs/${id}/${name}`} aria-current={name === tab ? "page" : undefined}>
            {label}
          </a>
        ))}
      </nav>
      <Problem error={error} />
      {verified && !verified.intact && (
        <Notice tone="bad">This log cannot be trusted: {plain(verified.problem)}.</Notice>
      )}
      {tab === "changes" ? (
        <Changes run={id} live={isLive(run)} />
      ) : tab === "radius" ? (
        <RadiusView run={id} />
      ) : (
        <Events run={id} log={log} live={isLive(run)} />
      )}
    </>
  );
}
