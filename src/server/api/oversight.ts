/** Held actions, and the kill switch. */
import { checkAnswer, findId, notHeld } from "../../authorization/approvals/answer.ts";
import type { Killed } from "../../sandbox/containment/kill.ts";
import { ServerError, withoutState } from "../errors.ts";
import { type Call, type Handlers, ownRuns } from "./call.ts";

/** An earlier run's id leads to its sandbox, so that must end, whether it sleeps or has woken as another run. */
async function killOne({ fleet, operator, caller, input }: Call<"kill">, reference: string): Promise<Killed[]> {
  const { id, hosted } = await fleet.recordOfRun(caller, reference);
  const run = hosted.run ?? id;
  const killed = await operator.kill({ run }, { reason: input.reason, by: caller.label, hosted: true });
  const wasSaved = await fleet.killSaved(caller, hosted.id);
  return killed.length === 0 && wasSaved ? [{ id: run, forced: false, problems: [] }] : killed;
}

export const oversight: Handlers<"approvals" | "answer" | "kill"> = {
  async approvals(call) {
    const { fleet, caller, operator, input } = call;
    const run = input.run === undefined ? undefined : (await fleet.findRun(caller, input.run)).id;
    const [{ held, silent }, own] = [await operator.approvals({ run }), await ownRuns(call)];
    return { held: held.filter((approval) => own.has(approval.run)), silent: silent.filter((id) => own.has(id)) };
  },
  async answer(call) {
    checkAnswer(call.input);
    const reference = `${call.c.req.param("approval")}`;
    const [{ held }, own] = [await call.operator.approvals(), await ownRuns(call)];
    const ids = held.flatMap(({ id, run }) => (own.has(run) ? id : []));
    // Nothing is ever held again, so for a whole id the operator can only say what became of it.
    const isPast = /^[\da-f]{32}$/.test(reference) && !held.some(({ id }) => id === reference);
    const id = isPast ? reference : findId(reference, ids);
    if (id === undefined) throw notHeld(reference);
    return call.operator.answer(id, { ...call.input, by: call.caller.label }, { via: "api" });
  },
  async kill(call) {
    const { reason, ...target } = call.input;
    const { run, agent, tenant, all } = target;
    if ([run, agent ?? tenant, all || undefined].filter((way) => way !== undefined).length !== 1) {
      throw new ServerError(400, "say which runs to end: give one of run, agent, tenant and all", { kind: "run" });
    }
    const options = { reason, by: call.caller.label, hosted: true };
    const killed = await (run === undefined ? call.operator.kill(target, options) : killOne(call, run));
    const own = await ownRuns(call);
    return killed.filter(({ id }) => own.has(id)).map((one) => ({ ...one, problems: one.problems.map(withoutState) }));
  },
};
