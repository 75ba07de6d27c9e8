import { formatDuration, formatSize } from "../policy/units.ts";
import { snapshotRemote } from "../sandbox/control/remote.ts";
import { findRun } from "../sandbox/runs/runs.ts";
import { listSnapshots, removeSnapshot, type Snapshot } from "../state/snapshots/store.ts";
import { runOn, type ServerFlag } from "./operator.ts";
import { complain, printLines, table, toJson } from "./output.ts";

interface Flags extends ServerFlag {
  expires?: string;
  filesOnly?: boolean;
  tenant?: string;
  json?: boolean;
}

const client = () => import("../client/index.ts");
const holds = ({ memory }: Snapshot) => (memory ? "files and memory" : "files");
const timeLeft = ({ expires }: Snapshot) => formatDuration(Date.parse(expires) - Date.now());

/** The id alone goes to stdout, for a script to take. */
export async function take(reference: string, { expires, filesOnly, json, server }: Flags): Promise<void> {
  const run = server === undefined ? findRun(reference) : await runOn(server, reference);
  const options = { expires, filesOnly };
  const snapshot = await ("connection" in run
    ? (await client()).takeSnapshot(run, options)
    : snapshotRemote(run, options));
  if (!json) complain(`saved ${holds(snapshot)}, ${formatSize(snapshot.size)}, until ${snapshot.expires}`);
  await printLines([json ? toJson(snapshot) : snapshot.id]);
}

function row(snapshot: Snapshot): string[] {
  const { id, run, isolation, size, tenant, workspace } = snapshot;
  return [id, run, isolation, holds(snapshot), formatSize(size), timeLeft(snapshot), tenant, workspace];
}

export async function list({ tenant, json, server }: Flags): Promise<void> {
  const snapshots =
    server === undefined ? listSnapshots(tenant, complain) : await (await client()).listSnapshots(server);
  const heading = ["SNAPSHOT", "RUN", "TIER", "HOLDS", "SIZE", "EXPIRES IN", "TENANT", "WORKSPACE"];
  await printLines(json ? [toJson(snapshots)] : table([heading, ...snapshots.map(row)]));
}

export async function remove(references: string[], { json, server }: Flags): Promise<void> {
  const ids: string[] = [];
  for (const one of references) {
    ids.push(await (server === undefined ? removeSnapshot(one) : (await client()).removeSnapshot(server, one)));
  }
  await printLines(json ? [toJson(ids.map((id) => ({ id })))] : ids.map((id) => `Removed ${id}.`));
}
