/** Takes a snapshot of a live sandbox. restore.ts starts another from it. */
import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { BadArgument, CofferdamError, isDiskFull, messageOf } from "../../errors.ts";
import type { Decoy } from "../../evidence/tripwires/decoys.ts";
import { holdGuest } from "../../isolation/answer.ts";
import { GUEST_PROTOCOL } from "../../isolation/frames.ts";
import { HELPER_PATH, stateDirectory } from "../../paths.ts";
import type { Policy } from "../../policy/types.ts";
import { parseDuration } from "../../policy/units.ts";
import { holdImage } from "../../state/images/index.ts";
import { checksum, pack } from "../../state/snapshots/archive.ts";
import { commit, PARTS, type Snapshot } from "../../state/snapshots/store.ts";
import { removeTree } from "../../state/workspace/index.ts";
import { printable, shellWord } from "../../text.ts";
import { runDirectory, scratchOf } from "../runs/runs.ts";
import type { SnapshotOptions } from "../types.ts";
import type { Assembly } from "./layers.ts";

const DAY = 86_400_000;
const LONGEST_LIFE = 365 * DAY;
/** What a sandbox writes outside the workspace, by its name in the scratch directory. `root` lies over an image. */
const WRITTEN = ["home", "tmp", "var-tmp", "root"];

export interface Subject extends Assembly {
  id: string;
  policy: Policy;
  paused: boolean;
  decoys: Decoy[];
  /** Throws once the run has ended. */
  requireLive(): void;
}

/** Saved memory has these built in, so only a sandbox that is given the same may have it. */
export async function machineOf(policy: Policy, roots: { path: string }[]): Promise<Record<string, unknown>> {
  const { isolation, profile, mounts, home, limits, workspace } = policy;
  return {
    ...{ isolation, profile, mounts, home, root: policy.root, "workspace.reveal": workspace.reveal },
    ...{ "limits.pids": limits.pids, "limits.disk": limits.disk },
    ...(isolation === "microvm" && { "limits.memory": limits.memory, "limits.cpus": limits.cpus }),
    "git directories": roots.map(({ path }) => path),
    "guest protocol": GUEST_PROTOCOL,
    // A gVisor snapshot has its guest with it. A VM's also depends on the helper that serves its files.
    ...(isolation === "microvm" && { "build of Cofferdam": await checksum(HELPER_PATH) }),
  };
}

function lifeOf(expires: string | number = DAY): number {
  const life = typeof expires === "number" ? expires : parseDuration(expires);
  if (life !== undefined && life > 0 && life <= LONGEST_LIFE) return life;
  throw new BadArgument("snapshot", `a snapshot cannot expire after ${shellWord(`${expires}`)}`, {
    fix: "Give a duration such as 30m or 7d, of at most 365d.",
  });
}

async function copyFiles({ id, workspace }: Subject, draft: string): Promise<void> {
  const scratch = scratchOf(runDirectory(id));
  const written = WRITTEN.filter((name) => existsSync(join(scratch, name)));
  await pack(scratch, written, join(draft, PARTS.files));
  await workspace.save((directory, names) => pack(directory, names, join(draft, PARTS.workspace)));
}

async function saveFiles(subject: Subject, draft: string): Promise<void> {
  const { machine, paused } = subject;
  await machine.pause();
  await copyFiles(subject, draft).finally(() => paused || machine.resume());
}

async function saveMemory(subject: Subject, draft: string): Promise<void> {
  const { machine, paused } = subject;
  try {
    // The request is on its way before a paused guest wakes.
    await Promise.all([holdGuest(machine), paused && machine.resume()]);
    await machine.checkpoint?.(join(draft, PARTS.memory), () => copyFiles(subject, draft));
  } finally {
    if (paused) await machine.pause();
    machine.channel.release();
  }
}

/** Gives a failure of the system, or of the helper, the words of what was being done. */
export function explain(what: string, cause: unknown, otherwise?: string): CofferdamError {
  const free = `Free some space in ${printable(stateDirectory())}, as with: cofferdam snapshot remove ID`;
  return new CofferdamError("snapshot", `${what}: ${messageOf(cause)}`, {
    fix: isDiskFull(cause) ? free : otherwise,
    cause,
  });
}

/** The draft lies in the run's scratch directory, and so goes with the run if that dies first. */
export async function takeSnapshot(subject: Subject, options: SnapshotOptions): Promise<Snapshot> {
  const { id: run, policy, machine, workspace, gateway, image } = subject;
  const life = lifeOf(options.expires);
  const memory = !options.filesOnly && machine.checkpoint !== undefined;
  const id = randomBytes(6).toString("hex");
  const draft = join(scratchOf(runDirectory(run)), `snapshot-${id}`);
  try {
    mkdirSync(draft, 0o700);
    await (memory ? saveMemory : saveFiles)(subject, draft);
    subject.requireLive();
    const times = { created: new Date().toISOString(), expires: new Date(Date.now() + life).toISOString() };
    const { tenant, isolation } = policy;
    const manifest = {
      snapshot: { id, run, tenant, isolation, workspace: workspace.path, image, memory, ...times, size: 0 },
      machine: memory ? await machineOf(policy, workspace.roots) : {},
      names: memory ? gateway.names.list() : [],
      decoys: subject.decoys,
      marks: subject.authorization.marks(),
    };
    const { snapshot, directory } = await commit(draft, manifest, !options.transient);
    if (image) await holdImage(image, directory);
    return snapshot;
  } catch (cause) {
    await removeTree(draft);
    throw explain(`cannot take a snapshot of run ${run}`, cause);
  }
}
