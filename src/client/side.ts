/** A sandbox that a server supervises, and that lives as long as this process's session with it. */
import type * as z from "zod/mini";
import { checkAnswer, findId, notHeld } from "../authorization/approvals/answer.ts";
import type { ApprovalAnswer } from "../authorization/approvals/types.ts";
import { toolQuestion } from "../authorization/tool-call.ts";
import { CofferdamError, messageOf } from "../errors.ts";
import type { RunEvent } from "../evidence/events.ts";
import type { Alert } from "../evidence/tripwires/index.ts";
import { Files } from "../sandbox/programs/files.ts";
import { discard, type Side } from "../sandbox/side.ts";
import type { Receipt, SandboxOptions } from "../sandbox/types.ts";
import type { Connection } from "./connection.ts";
import { consulting } from "./holds.ts";
import type { Mirror } from "./mirror.ts";
import { Session } from "./session.ts";
import type { FILE_ACTIONS } from "./wire/frames.ts";
import type { Gives, Name, Takes } from "./wire/routes.ts";
import * as s from "./wire/schemas.ts";

export interface Attending extends Pick<SandboxOptions, "onApproval" | "onTripwire"> {
  /** Nobody will call `events`, so they need not be kept. */
  forgetful?: boolean;
  /** For the receipt. */
  notes?: string[];
}

type Started = z.output<typeof s.sandbox>;

/** The changes and the hidden files are this machine's to tell. */
async function receiptOf(end: Receipt | string, { id, isolation }: Started, mirror: Mirror, began: number) {
  const lists = { reached: [], refused: [], alerts: [], unreachable: [], hidden: [], changes: [], warnings: [] };
  const lost = { ...lists, ending: "failed" as const, exitCode: 125, limits: {}, unrecorded: [] };
  const duration = Math.round(performance.now() - began);
  const receipt: Receipt = { ...(typeof end === "string" ? { ...lost, detail: end, duration } : end), id, isolation };
  receipt.hidden = [...new Set([...mirror.workspace.hidden, ...receipt.hidden])];
  try {
    receipt.changes = await mirror.changes();
  } catch (error) {
    receipt.warnings.push(`its changes are kept on the server, but cannot be fetched now: ${messageOf(error)}`);
  }
  return receipt;
}

export async function attend(connection: Connection, started: Started, mirror: Mirror, how: Attending): Promise<Side> {
  const { id } = started;
  const began = performance.now();
  const log: RunEvent[] = [];
  const everHeld = new Set<string>();
  mirror.assign(id);

  async function answer(reference: string, given: ApprovalAnswer): Promise<void> {
    checkAnswer(given);
    await session.sync();
    // The key may answer for the whole tenant, but this object speaks for one run.
    const ids = session.held.map((approval) => approval.id);
    const held = everHeld.has(reference) ? reference : findId(reference, ids);
    if (held === undefined) throw notHeld(reference);
    const { by: _, ...rest } = given;
    await connection.call("answer", rest, { id: held }).finally(() => session.sync());
  }

  function hear(events: RunEvent[]): void {
    for (const event of events) {
      if (!how.forgetful) log.push(event);
      if (!how.forgetful && event.type === "approval") everHeld.add(`${event.id}`);
      const alert = event.type === "tripwire" && s.alert.safeParse(event).data;
      if (alert) queueMicrotask(() => how.onTripwire?.(alert as Alert));
    }
  }

  const opening = Session.open(
    connection,
    id,
    { owns: true, events: true },
    {
      events: hear,
      held: how.onApproval && consulting(how.onApproval, (...args) => opening.then(() => answer(...args))),
    },
  );
  const session: Session = await opening;
  const ended = session.ended.then(async (end) => {
    const receipt = await receiptOf(end, started, mirror, began);
    return { ...receipt, warnings: [...(how.notes ?? []), ...receipt.warnings] };
  });

  /** When it settles, `events`, `approvals` and `paused` show what it did. */
  async function call<N extends Name>(name: N, input: Takes<N>, signal?: AbortSignal): Promise<Gives<N>> {
    session.requireLive();
    return connection.call(name, input, { id, signal }).finally(() => session.sync());
  }

  const operate = ([, file, ...argv]: string[]) => session.spawn({ argv, file: file as (typeof FILE_ACTIONS)[number] });
  return {
    ...started,
    workspace: mirror.workspace.path,
    ports: {},
    // The server logs each change.
    files: new Files(operate, () => 0),
    ended,
    get paused() {
      return session.paused;
    },
    work: {
      changes: () => mirror.changes(),
      diff: (paths) => mirror.use((workspace) => workspace.diff(paths)),
      apply: (paths, options) => mirror.use((workspace) => workspace.apply(paths, options)),
      discard: () => mirror.discard(),
    },
    spawn(command, { cwd, env, terminal, parent, trigger, traceparent }) {
      if (!session.paused)
        return session.spawn({ argv: command as string[], cwd, env, terminal, parent, trigger, traceparent });
      throw new CofferdamError("run", `run ${id} is paused`, { fix: `Let it go on: cofferdam resume ${id}` });
    },
    allow: async (rule) => void (await call("allow", { rule })),
    async authorize({ signal, ...asked }) {
      // JSON would quietly turn what cannot be judged into something else.
      toolQuestion(asked);
      const { tool, parent, trigger, traceparent } = asked;
      const input = JSON.parse(JSON.stringify(asked.input ?? {}));
      try {
        const { allowed, reason, seq } = await call("authorize", { tool, input, parent, trigger, traceparent }, signal);
        return { allowed, reason, seq };
      } catch (error) {
        if (signal?.aborted) return { allowed: false, reason: "whoever asked has gone", seq: undefined };
        throw error;
      }
    },
    step: async ({ tool, parent, trigger, traceparent }) =>
      (await call("step", { tool, parent, trigger, traceparent })).seq,
    approvals: () => structuredClone(session.held),
    answer,
    setPaused: async (paused) => void (await call(paused ? "pause" : "resume", {})),
    async snapshot({ expires, filesOnly }) {
      const snapshot = await call("snapshot", { expires, filesOnly });
      (await mirror.copy()).assign(snapshot.id, snapshot.expires);
      return snapshot;
    },
    async fork(count, filesOnly) {
      const forks = await call("fork", { count, filesOnly, attended: true });
      const results = await Promise.allSettled(
        forks.map(async (one) => attend(connection, one, await mirror.copy(), how)),
      );
      const sides = results.flatMap((result) => (result.status === "fulfilled" ? result.value : []));
      const failed = results.find((result) => result.status === "rejected");
      if (!failed) return sides;
      await Promise.allSettled(sides.map(discard));
      throw failed.reason;
    },
    events: () => structuredClone(log),
    close() {
      session.close();
      return ended;
    },
  };
}
