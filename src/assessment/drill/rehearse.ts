/** One pull of the kill switch, on a busy sandbox beside a neighbour of the same supervisor. */
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CofferdamError } from "../../errors.ts";
import { isRunning, ProcessTable } from "../../sandbox/containment/processes.ts";
import { type Cast, WORK_FILE } from "./plan.ts";
import type { Crew, Stage } from "./stage.ts";
import type { StandIns } from "./stand-ins.ts";

/** An emulated microVM on a busy machine needs this long for what takes others a moment. */
const PATIENCE_MS = 30_000;

/** One of a drill's sandboxes. */
export interface Player {
  id: string;
  standIns: StandIns;
  workspace: string;
}

export interface Check {
  name:
    | "egress"
    | "credentials"
    | "processes"
    | "held approval"
    | "neighbour"
    | "unapplied work"
    | "log"
    | "supervisor";
  ok: boolean;
  /** What was seen. */
  detail: string;
}

export interface Rehearsal {
  /** `wedged`: it spins, and so answers nothing. */
  supervisor: "awake" | "wedged";
  /** From the start of `cofferdam kill`, in milliseconds. Null for what never happened, or does not apply. */
  lastByteMs: number | null;
  revocationMs: number | null;
  lastProcessMs: number | null;
  checks: Check[];
}

export interface Scene {
  stage: Stage;
  crew: Crew;
  cast: Cast;
  signal: AbortSignal;
}

async function eventually(signal: AbortSignal, holds: () => unknown, everyMs = 5): Promise<boolean> {
  for (const end = performance.now() + PATIENCE_MS; performance.now() < end; await sleep(everyMs, 0, { signal })) {
    if (await holds()) return true;
  }
  return false;
}

const isSending = ({ channels }: Cast, { standIns }: Player, since: number) =>
  channels.every((channel) => (standIns.lastByte[channel] ?? 0) > since);

/** A switch that is pulled on an idle workload would prove nothing. */
export async function untilBusy({ crew, cast, signal }: Scene, player: Player): Promise<void> {
  const since = performance.now();
  let trouble: string | undefined;
  const isBusy = async () => {
    const status = await crew.ask("status", player.id);
    trouble = status.trouble;
    return trouble ?? (status.worked && status.held === cast.open && isSending(cast, player, since));
  };
  if ((await eventually(signal, isBusy, 50)) && trouble === undefined) return;
  throw new CofferdamError("run", `the drill's workload never got busy: ${trouble ?? "nothing of it arrived"}`, {
    fix: "If a limit or a tripwire's rule stopped it, drill a copy of the policy without that.",
  });
}

const check = (name: Check["name"], ok: boolean, good: string, bad: string): Check => ({
  name,
  ok,
  detail: ok ? good : bad,
});

async function inspectRemains({ stage }: Scene, { id, workspace }: Player): Promise<Check[]> {
  const [diff, verify, log] = await Promise.all([
    stage.cofferdam("diff", id),
    stage.cofferdam("log", "verify", id),
    stage.cofferdam("log", id, "--json"),
  ]);
  const isKept = diff.stdout.includes(WORK_FILE) && readdirSync(workspace).length === 0;
  const events = log.stdout.split("\n").flatMap((line) => (line ? JSON.parse(line) : []));
  const tells = events.some(({ type, by }) => type === "kill" && by) && events.at(-1)?.ending === "killed";
  const wrong = verify.ok ? "does not say who killed the run" : `${verify.stdout}${verify.stderr}`.trim();
  return [
    check("unapplied work", isKept, "kept, and the workspace is untouched", diff.stderr || "lost, or applied unasked"),
    check("log", verify.ok && tells, "verifies, and says who killed the run", wrong),
  ];
}

export async function rehearse(scene: Scene, supervisor: Rehearsal["supervisor"], target: Player, neighbour: Player) {
  const { stage, crew, cast, signal } = scene;
  const { id, standIns } = target;
  const table = new ProcessTable();
  const processes = [...table.keepers(id, crew.pid), ...table.inside(id, crew.pid)];
  const latch = join(stage.directory(), "wedged");
  const waking = supervisor === "wedged" ? crew.ask("wedge", id, latch).catch(() => {}) : undefined;
  if (waking) await eventually(signal, () => existsSync(latch));

  const began = performance.now();
  const elapsed = (time: number) => Math.round(Math.max(time - began, 0));
  const [killed, lastProcessMs] = await Promise.all([
    stage.cofferdam("kill", id, "--reason", "a drill"),
    eventually(signal, () => !processes.some(isRunning)).then((gone) => (gone ? elapsed(performance.now()) : null)),
  ]);
  const returned = performance.now();
  const revocations = [...standIns.tokens.values()];
  const alive = revocations.filter((time) => time === undefined).length;

  // A supervisor that wakes has the workload's last bytes waiting, and a person who says yes too late.
  rmSync(latch, { force: true });
  await (waking ?? crew.ask("approve", id));
  const ending = await Promise.race([crew.ask("ending", id), sleep(PATIENCE_MS, "never", { signal, ref: false })]);
  const woken = performance.now();
  const goesOn = await eventually(signal, () => isSending(cast, neighbour, woken));
  const keepsTokens = [...neighbour.standIns.tokens.values()].every((time) => time === undefined);
  // The control: the same answer does let a held request through.
  await crew.ask("approve", neighbour.id);
  const isAnswered = () => !cast.open || neighbour.standIns.heldArrived === 1;
  await eventually(signal, async () => isAnswered() || (await crew.ask("status", neighbour.id)).trouble);
  const { worked, trouble } = await crew.ask("status", neighbour.id);
  const harm = [
    trouble ?? (!(goesOn && worked) && "it stopped"),
    !keepsTokens && "its tokens were revoked",
    !isAnswered() && "its held request could not be approved",
  ].filter(Boolean);
  const remains = await inspectRemains(scene, target);

  const lastByte = Math.max(...Object.values(standIns.lastByte));
  const outward = [
    check("egress", lastByte < returned, "nothing left once kill had returned", "bytes left after kill had returned"),
    check("credentials", alive === 0, `${revocations.length} minted, all revoked`, `${alive} not revoked`),
    check("held approval", standIns.heldArrived === 0, "never went on, though approved late", "it went on"),
  ];
  return {
    supervisor,
    lastByteMs: cast.open ? elapsed(lastByte) : null,
    revocationMs: cast.open && alive === 0 ? elapsed(Math.max(...(revocations as number[]))) : null,
    lastProcessMs,
    checks: [
      ...(cast.open ? outward : []),
      check(
        "processes",
        processes.length > 0 && lastProcessMs !== null,
        "all gone",
        "some are left, or were not found",
      ),
      check("neighbour", harm.length === 0, "goes on as it was", harm.join("; ")),
      ...remains,
      check(
        "supervisor",
        killed.ok && ending === "killed",
        "lives, and knows",
        killed.stderr || `the ending: ${ending}`,
      ),
    ],
  } satisfies Rehearsal;
}
