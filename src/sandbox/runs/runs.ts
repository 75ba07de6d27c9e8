/** The runs in the state directory: `runs/<id>` holds each one's log, and `live/` says who answers for it. */
import { randomBytes } from "node:crypto";
import {
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, join } from "node:path";
import { CofferdamError, errnoOf, isDiskFull, messageOf } from "../../errors.ts";
import { hasBegun, headPath } from "../../evidence/head.ts";
import { EventLog, type LogOwner } from "../../evidence/log.ts";
import { stateDirectory } from "../../paths.ts";
import type { Isolation } from "../../policy/types.ts";
import { Workspace } from "../../state/workspace/index.ts";
import { printable, shellWord } from "../../text.ts";
import { isAlive, ownName } from "./owner.ts";

/** A live run, as `cofferdam ps` lists it. */
export interface RunInfo {
  /** A server started it, for a client or a pool. */
  hosted?: boolean;
  id: string;
  pid: number;
  started: string;
  isolation: Isolation;
  /** A microVM without KVM. */
  emulated?: true;
  paused?: true;
  tenant: string;
  agent: string;
  task?: string;
  workspace: string;
}

/** What is needed to clean up after a supervisor that died. */
export interface LiveRecord {
  version: 1;
  run: RunInfo;
  cgroups: string[];
}

/** A file in `live/`. Its name holds all three fields, so that one rename claims a run. */
export interface Claim {
  id: string;
  /** `ending` once a reclaimer has taken over. */
  phase: "running" | "ending";
  owner: string;
}

export interface Run {
  id: string;
  directory: string;
  live: boolean;
}

export const runDirectory = (id: string) => join(stateDirectory(), "runs", id);
export const workspaceOf = (directory: string) => join(directory, "workspace");
export const scratchOf = (directory: string) => join(directory, "scratch");
export const claimPath = ({ id, phase, owner }: Claim) => join(stateDirectory(), "live", `${id}.${phase}.${owner}`);

function list(name: string): string[] {
  const directory = join(stateDirectory(), name);
  return existsSync(directory) ? readdirSync(directory) : [];
}

export const runIds = () => list("runs");
export const newRunId = () => randomBytes(6).toString("hex");

export function claims(): Claim[] {
  return list("live").flatMap((name) => {
    const [id = "", phase, owner = ""] = name.split(".");
    return phase === "running" || phase === "ending" ? [{ id, phase, owner }] : [];
  });
}

/** Undefined if the run has just ended, or its supervisor died before it had written this. */
export function readClaim(claim: Claim): LiveRecord | undefined {
  try {
    return JSON.parse(readFileSync(claimPath(claim), "utf8"));
  } catch (error) {
    if (error instanceof SyntaxError || errnoOf(error) === "ENOENT") return undefined;
    throw error;
  }
}

const isLive = ({ phase, owner }: Claim) => phase === "running" && isAlive(owner) !== false;

/** The runs that are live now, oldest first. */
export function liveRuns(): RunInfo[] {
  const runs = claims().flatMap((claim) => (isLive(claim) ? (readClaim(claim)?.run ?? []) : []));
  return runs.sort((a, b) => a.started.localeCompare(b.started));
}

/** Removes a run whose log was never opened. Left there, it would look like one whose log was deleted. */
export function forgetUnbegun(claim: Claim): void {
  for (const path of [headPath(claim.id), runDirectory(claim.id), claimPath(claim)]) {
    if (existsSync(path)) rmSync(path, { recursive: true, force: true });
  }
}

/** Makes the run's directory and its log. The claim comes first, so that nothing is ever left that no claim leads to. */
export function createRun(record: LiveRecord, listener: LogOwner): { claim: Claim; log: EventLog } {
  const claim: Claim = { id: record.run.id, phase: "running", owner: ownName() };
  try {
    claimDirectory(claim, record);
    return { claim, log: new EventLog(claim.id, listener) };
  } catch (error) {
    // This process may live on, and so would its claim.
    if (!hasBegun(claim.id)) forgetUnbegun(claim);
    throw error;
  }
}

function claimDirectory(claim: Claim, record: LiveRecord): void {
  useState(["live", "runs"], () => {
    writeFileSync(claimPath(claim), JSON.stringify(record), { mode: 0o600, flag: "wx" });
    mkdirSync(runDirectory(claim.id), 0o700);
  });
}

/** Makes these directories in the state directory, and then writes there. */
export function useState(names: string[], write = () => {}): void {
  try {
    for (const path of names.map((name) => join(stateDirectory(), name))) {
      mkdirSync(path, { recursive: true, mode: 0o700 });
      // Whoever owns these could read the log's key, or swap a directory that we are about to mount.
      if (lstatSync(path).uid !== process.geteuid?.()) throw new Error("it is another user's");
    }
    write();
  } catch (cause) {
    throw new CofferdamError("log", `cannot use the state directory ${stateDirectory()}: ${messageOf(cause)}`, {
      fix: isDiskFull(cause) ? "Free some space there." : "Set COFFERDAM_HOME to a directory of your own.",
      cause,
    });
  }
}

/** Replaces what a live run says of itself. */
export function updateClaim(claim: Claim, record: LiveRecord): void {
  const draft = join(runDirectory(claim.id), "claim");
  writeFileSync(draft, JSON.stringify(record), { mode: 0o600 });
  renameSync(draft, claimPath(claim));
}

export function markLast(id: string): void {
  const spare = join(runDirectory(id), "last");
  symlinkSync(join("runs", id), spare);
  renameSync(spare, join(stateDirectory(), "last"));
}

export function releaseClaim(claim: Claim): void {
  rmSync(claimPath(claim), { force: true });
}

function matches(reference: string): string[] {
  if (reference !== "last") return reference ? runIds().filter((id) => id.startsWith(reference.toLowerCase())) : [];
  const link = join(stateDirectory(), "last");
  return existsSync(link) ? [basename(readlinkSync(link))] : [];
}

/** `reference` is an id, a unique prefix of one, or `last`. */
export function findRun(reference: string): Run {
  const [id, ...others] = matches(reference);
  if (id === undefined) {
    const what = reference === "last" ? "nothing has run yet" : `there is no run ${shellWord(reference)}`;
    throw new CofferdamError("run", `${what} in ${printable(stateDirectory())}`, {
      fix: 'Give an id from a receipt or from "cofferdam ps --all", a prefix of one, or last.',
    });
  }
  if (others.length > 0) {
    throw new CofferdamError("run", `${shellWord(reference)} begins ${others.length + 1} runs`, {
      fix: `Give more of the id, such as ${id} or ${others[0]}.`,
    });
  }
  return { id, directory: runDirectory(id), live: claims().some((claim) => claim.id === id && isLive(claim)) };
}

/** The workspace state of an ended run, for another to continue from. Undefined if that left nothing unapplied. */
export function unappliedWork(reference: string): string | undefined {
  const { id, directory, live } = findRun(reference);
  if (!live) return Workspace.exists(workspaceOf(directory)) ? workspaceOf(directory) : undefined;
  throw new CofferdamError("run", `run ${id} is still live`, {
    fix: [`Join it: cofferdam exec ${id} -- COMMAND`, `Or end it first: cofferdam kill ${id}`],
  });
}
