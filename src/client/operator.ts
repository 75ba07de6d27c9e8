/** The operator of a server, as far as the key's role and tenant reach. */
import { CofferdamError } from "../errors.ts";
import type { Applied, Operator } from "../sandbox/control/operator.ts";
import { ConflictError } from "../state/workspace/index.ts";
import type { Connection } from "./connection.ts";
import { Mirror } from "./mirror.ts";

const NOTHING = { applied: [], merged: [], kept: [], beside: [], leftOut: [], flagged: [], conflicts: [] };

/** Only the machine that sent a workspace has the baseline that `apply` needs. `mirror` is undefined on any other. */
export async function locateWork(connection: Connection, reference: string) {
  const { id, status } = await connection.call("run", {}, { id: reference });
  const mirror = Mirror.find(connection, id);
  return { id, status, mirror };
}

/** As `locateWork`, for changes that are to be applied. Without `mirror`, there are none. */
export async function locateApplicable(connection: Connection, reference: string) {
  const found = await locateWork(connection, reference);
  if (found.mirror || found.status === "ended") return found;
  throw new CofferdamError(
    "workspace",
    `the workspace of run ${found.id} was not sent from here, so nothing can apply to it`,
    {
      fix: `Apply it where it was started, or take its patch: cofferdam diff ${found.id} | git apply`,
    },
  );
}

/** What the wire's schemas have checked has the shape of the library's types, whose unions are narrower. */
const known = <Value>(reply: Promise<unknown>) => reply as Promise<Value>;

export function remoteOperator<Radius>(connection: Connection): Operator<Radius> {
  return {
    runs: ({ all } = {}) => connection.call("runs", { all }),
    run: (id) => connection.call("run", {}, { id }),
    events: (id, { after, cursor, limit } = {}) => known(connection.call("events", { after, cursor, limit }, { id })),
    chain: (id, seq) => known(connection.call("chain", { seq }, { id })),
    verify: (id, { anchor } = {}) => known(connection.call("verify", { anchor }, { id })),
    radius: (id) => known(connection.call("radius", {}, { id })),
    async changes(reference, { paths } = {}) {
      const { id, mirror } = await locateWork(connection, reference);
      if (!mirror) return connection.call("changes", { paths }, { id });
      return mirror.use(async (work) => ({ run: id, workspace: work.path, changes: await work.changes(paths) }));
    },
    async diff(reference, { paths = [], binary } = {}) {
      const { id, mirror } = await locateWork(connection, reference);
      if (!mirror) return connection.call("diff", { paths, binary }, { id });
      return mirror.use(async (work) => ({
        run: id,
        workspace: work.path,
        changes: await work.show(paths, { binary }),
      }));
    },
    async apply(reference, { paths, keepBoth, shown } = {}): Promise<Applied> {
      const { id, mirror } = await locateApplicable(connection, reference);
      const place = { ...NOTHING, run: id, workspace: mirror?.workspace.path };
      try {
        return { ...place, ...(await mirror?.use((work) => work.apply(paths, { keepBoth, shown }))) };
      } catch (error) {
        if (!(error instanceof ConflictError)) throw error;
        return { ...place, conflicts: error.conflicts, problem: error.message, canKeepBoth: error.canKeepBoth };
      }
    },
    async discard(reference) {
      const { id, mirror } = await locateWork(connection, reference);
      const result = await connection.call("discard", {}, { id });
      await mirror?.forget();
      return result;
    },
    approvals: ({ run } = {}) => known(connection.call("approvals", { run })),
    // Who answered or killed is the key, so no name is sent.
    answer: (id, { by: _, ...answer }) => known(connection.call("answer", answer, { id })),
    kill: ({ run, agent, tenant, all }, { reason } = {}) =>
      connection.call("kill", { run, agent, tenant, all, reason }),
  };
}
