/** Writes a plan's new files to one side, and turns the plan into the journal's steps. */
import {
  closeSync,
  fchmodSync,
  fchownSync,
  fstatSync,
  futimesSync,
  lchownSync,
  mkdirSync,
  openSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { encode } from "../../../bytes.ts";
import { isWithin } from "../../../paths.ts";
import { at, breathe, isRoot, openFile, statOf, using } from "../files.ts";
import { lineage } from "../lineage.ts";
import type { Session } from "../review/deltas.ts";
import { flush, type Journal, markOf, Overtaken, type Step } from "./journal.ts";
import type { Content, Plan } from "./plan.ts";

const mountOf = (path: string) =>
  using(openFile(path), (fd) => /^mnt_id:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${fd}`, "utf8"))?.[1]);

/** A rename cannot leave its mount. So each root is staged in the run's state if it can be, and else in itself. */
export function chooseStages({ directory, state }: Session, plan: Plan, id: string): Map<string, string> {
  const paths = [...plan.puts.keys(), ...plan.removals, ...plan.directories.keys(), ...plan.prunings];
  const used = state.roots.filter((root) => paths.some((path) => isWithin(path, root.path)));
  const place = (root: string) => (mountOf(root) === mountOf(directory) ? directory : root);
  return new Map(used.map(({ path }) => [path, join(place(path), `.cofferdam-apply-${id}`)]));
}

/** A file keeps its owner, and a new one gets that of its directory, so root never leaves files the user cannot edit. */
function ownerOf(plan: Plan, path: string): { uid: number; gid: number } {
  const owner = lineage(path)
    .map((above) => plan.rely(above))
    .find(Boolean);
  const isOwn = isRoot() || plan.rely(path) || Number(owner?.mode) & 0o2000;
  return { uid: Number(owner?.uid), gid: isOwn ? Number(owner?.gid) : (process.getegid?.() ?? -1) };
}

async function write({ contents }: Session, plan: Plan, path: string, content: Content, slot: string): Promise<void> {
  const { uid, gid } = ownerOf(plan, path);
  if ("target" in content) {
    at(slot, (name) => {
      symlinkSync(encode(content.target), name);
      if (isRoot()) lchownSync(name, uid, gid);
    });
    return;
  }
  // The user's umask applies to a new file, and set-id bits never come along.
  const fd = at(slot, (name) => openSync(name, "wx", "file" in content ? (content.file.mode & 0o775) | 0o400 : 0o666));
  try {
    if ("data" in content) writeFileSync(fd, content.data);
    else if (!(await contents.copy(content.file, fd))) throw new Overtaken(path);
    if (isRoot() || (gid !== fstatSync(fd).gid && process.getgroups?.().includes(gid)))
      fchownSync(fd, isRoot() ? uid : -1, gid);
    const host = plan.rely(path);
    const mode = content.mode ?? (host?.isFile() ? Number(host.mode) & 0o777 : undefined);
    if (mode !== undefined) fchmodSync(fd, mode);
    if (content.time) futimesSync(fd, content.time, content.time);
  } finally {
    closeSync(fd);
  }
}

export async function stage(
  session: Session,
  plan: Plan,
  journal: Journal,
  stages: Map<string, string>,
): Promise<Step[]> {
  for (const path of journal.stages) at(path, (name) => mkdirSync(name, 0o700));
  const steps: Step[] = [];
  const slotFor = (path: string) =>
    join([...stages].find(([root]) => isWithin(path, root))?.[1] ?? "", `${steps.length}`);
  const displace = (path: string) => {
    const status = plan.rely(path);
    if (!status || status.isDirectory()) return;
    // Moving one of a file's hard links alters the change time of the others.
    const changed = status.nlink === 1n ? String(status.ctimeNs) : undefined;
    steps.push({ action: "displace", path, slot: slotFor(path), mark: markOf(status), changed });
  };

  for (const path of plan.removals) displace(path);
  for (const path of [...plan.prunings].sort().reverse()) {
    steps.push({ action: "rmdir", path, mode: Number(plan.rely(path)?.mode) & 0o7777, ...ownerOf(plan, path) });
  }
  for (const path of [...plan.directories.keys()].sort()) {
    const mode = ((plan.directories.get(path) ?? 0) & 0o775) | 0o700;
    steps.push({ action: "mkdir", path, mode, ...ownerOf(plan, dirname(path)) });
  }
  const written: string[] = [];
  for (const [path, content] of plan.puts) {
    await breathe();
    displace(path);
    const slot = slotFor(path);
    await write(session, plan, path, content, slot);
    written.push(slot);
    steps.push({ action: "place", path, slot, mark: markOf(statOf(slot)) });
  }
  flush([...written, ...journal.stages], journal.stages);
  return steps;
}
