/** Rehearses the kill switch under a policy, with nothing real in reach. docs/containment.md says what is kept of it. */
import { CofferdamError } from "../../errors.ts";
import type { Isolation, Policy } from "../../policy/types.ts";
import { findImage } from "../../state/images/store.ts";
import { shellWord } from "../../text.ts";
import { castFor, policyFor, workloadFor } from "./plan.ts";
import { type Player, type Rehearsal, rehearse, untilBusy } from "./rehearse.ts";
import { Stage } from "./stage.ts";
import { StandIns } from "./stand-ins.ts";

export interface Drill {
  version: 1;
  /** Nothing broke. */
  ok: boolean;
  isolation: Isolation;
  /** The kind of each credential that was rehearsed. */
  credentials: string[];
  rehearsals: Rehearsal[];
  notes: string[];
}

export async function drill(policy: Policy, signal: AbortSignal): Promise<Drill> {
  const { image, isolation } = policy;
  if (image && !findImage(image)) {
    throw new CofferdamError("image", `a drill dials no real host, and ${shellWord(image)} is not in the store`, {
      fix: `Get it first: cofferdam image pull ${shellWord(image)}`,
    });
  }
  const cast = castFor(policy);
  const stage = new Stage();
  const services: StandIns[] = [];
  try {
    const scene = { stage, crew: stage.hire(cast.keys), cast, signal };
    let rehearsed = policy;
    const enter = async (): Promise<Player> => {
      const [standIns, workspace] = [await StandIns.start(), stage.directory()];
      services.push(standIns);
      const own = policyFor(rehearsed, cast, standIns, workspace);
      const player = { id: await scene.crew.ask("start", own, workloadFor(own, cast, standIns)), standIns, workspace };
      try {
        await untilBusy(scene, player);
        return player;
      } catch (error) {
        if (signal.aborted || rehearsed.authorization.cedar.length === 0) throw error;
        // Policies that are written for the real hosts may well forbid any other.
        rehearsed = { ...policy, authorization: { ...policy.authorization, cedar: [] } };
        cast.notes.push("The Cedar policies do not let the stand-ins be reached, and were left out.");
        await stage.cofferdam("kill", player.id);
        return enter();
      }
    };
    const rehearsals: Rehearsal[] = [];
    for (const supervisor of ["awake", "wedged"] as const) {
      const [neighbour, target] = [await enter(), await enter()];
      rehearsals.push(await rehearse(scene, supervisor, target, neighbour));
      await stage.cofferdam("kill", neighbour.id);
    }
    const ok = rehearsals.every(({ checks }) => checks.every((check) => check.ok));
    return { version: 1, ok, isolation, credentials: cast.kinds, rehearsals, notes: cast.notes };
  } finally {
    await stage.strike().finally(() => services.map((standIns) => standIns.close()));
  }
}
