/** What a run changed. A client applies it on its own machine: the server's workspaces are only ever baselines. */

import { FRAMES } from "../../client/wire/routes.ts";
import { isPlainPath } from "../../client/wire/tree.ts";
import { CofferdamError } from "../../errors.ts";
import { realOf } from "../../state/workspace/start/places.ts";
import { holdReply } from "../allowance.ts";
import { ServerError } from "../errors.ts";
import { workOf } from "../fleet/storage.ts";
import { type Handlers, type RunScope, stream } from "./call.ts";
import { changeFrames, listChanges } from "./changes.ts";

/** No path may lead out of the workspace: even "no change there" would tell of the host. */
function plain(paths: string[] = []): string[] {
  const other = paths.find((path) => path !== "." && !isPlainPath(path.replace(/^\.\/|\/$/g, "")));
  if (other === undefined) return paths;
  const message = `${JSON.stringify(other.slice(0, 200))} is not a path below the workspace, such as src/index.js`;
  throw new ServerError(400, message, { kind: "workspace" });
}

/** Names the workspace by its place inside, in the reply or the refusal. */
async function asInside<Work>({ fleet, run: { hosted } }: RunScope, work: Promise<Work & { workspace?: string }>) {
  try {
    const { workspace, ...rest } = await work;
    return { ...rest, workspace: workspace && hosted.inside };
  } catch (error) {
    const directory = fleet.directoryOf(hosted);
    if (error instanceof CofferdamError && directory) {
      error.message = error.message.replaceAll(realOf(directory), hosted.inside);
    }
    throw error;
  }
}

/** What the kill switch or a tripwire caught is not for the agent's own key to delete. */
async function isEvidence({ operator, run }: RunScope): Promise<boolean> {
  if ((await operator.run(run.id)).status !== "unapplied") return false;
  for (let page = { cursor: 0, more: true }; page.more; await new Promise(setImmediate)) {
    const { events, ...next } = await operator.events(run.id, { cursor: page.cursor });
    if (events.some(({ type, action }) => type === "kill" || (type === "tripwire" && action !== "alert"))) return true;
    page = next;
  }
  return false;
}

/** For whatever takes a run's work away. */
export async function requireDisposal(scope: RunScope): Promise<void> {
  const { caller, run } = scope;
  const isItsOwn = caller.can("run") && run.hosted.keyId === caller.keyId;
  if (!caller.can("apply") && (!isItsOwn || (await isEvidence(scope)))) caller.require("apply");
}

export const work: Handlers<"changes" | "diff" | "fetch" | "discard"> = {
  changes: (call) => asInside(call, call.operator.changes(call.run.id, { paths: plain(call.input.paths) })),
  diff(call) {
    const { paths, binary } = call.input;
    const weigh = (bytes: number) => void holdReply(call.caller.memory, bytes);
    return asInside(call, call.operator.diff(call.run.id, { paths: plain(paths), binary, weigh }));
  },
  async fetch(call) {
    const { fleet, caller, run, input } = call;
    const { known = [], also = [], budget = run.hosted.limits.disk } = input;
    // These are files that did not change, which no diff shows to a viewer.
    if (also.length > 0 && !caller.can("run")) caller.require("apply");
    if (!also.every(isPlainPath)) throw new ServerError(400, "also: each must be a plain path below the workspace");
    const directory = fleet.directoryOf(run.hosted);
    if (!directory) throw new ServerError(410, `the work of run ${run.id} has been deleted`, { kind: "workspace" });
    const listing = await listChanges(workOf(run.id), realOf(directory), also, caller.memory);
    return stream(call, FRAMES, changeFrames(listing, new Set(known), budget));
  },
  async discard(call) {
    const { fleet, caller, operator, run } = call;
    // An earlier run's work went on into the later one, which still needs the workspace.
    if (run.id !== run.hosted.run) return { run: run.id, discarded: false };
    await requireDisposal(call);
    return fleet.release(caller, run.hosted.id, () => operator.discard(run.id));
  },
};
