import { formatDuration, formatSize } from "../policy/units.ts";
import { snapshotRemote } from "../sandbox/remote.ts";
import { findRun } from "../sandbox/runs.ts";
import { listSnapshots, removeSnapshot, type Snapshot } from "../state/snapshots/store.ts";
import { complain, printLines, table, toJson } from "./output.ts";

interface Flags {
  expires?: string;
  filesOnly?: boolean;
  tenant?: string;
  json?: boolean;
}

const holds = ({ memory }: Snapshot) => (memory ? "files and memory" : "files");
const timeLeft = ({ expires }: Snapshot) => formatDuration(Date.parse(expires) - Date.now());

/** The id alone goes to stdout, for a script to take. */
export async function take(reference: string, { expires, filesOnly, json }: Flags): Promise<void> {
  const snapshot = await snapshotRemote(findRun(reference), { expires, filesOnly });
  if (!json) complain(`saved ${holds(snapshot)}, ${formatSize(snapshot.size)}, until ${snapshot.expires}`);
  await printLines([json ? toJson(snapshot) : snapshot.id]);
}

function row(snapshot: Snapshot): string[] {
  const { id, run, isolation, size, tenant, workspace } = snapshot;
  return [id, run, isolation, holds(snapshot), formatSize(size), timeLeft(snapshot), tenant, workspace];
}

export async function list({ tenant, json }: Flags): Promise<void> {
  const snapshots = listSnapshots(tenant, complain);
  const heading = ["SNAPSHOT", "RUN", "TIER", "HOLDS", "SIZE", "EXPIRES IN", "TENANT", "WORKSPACE"];
  await printLines(json ? [toJson(snapshots)] : table([heading, ...snapshots.map(row)]));
}

export async function remove(references: string[], { json }: Flags): Promise<void> {
  const ids: string[] = [];
  for (const reference of references) ids.push(await removeSnapshot(reference));
  await printLines(json ? [toJson(ids.map((id) => ({ id })))] : ids.map((id) => `Removed ${id}.`));
}
