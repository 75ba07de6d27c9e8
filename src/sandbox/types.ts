import type { ApprovalCallback } from "../authorization/approvals/types.ts";
import type { Cause, Origin } from "../evidence/cause.ts";
import type { Refused } from "../evidence/tally.ts";
import type { Alert } from "../evidence/tripwires/index.ts";
import type { Enforcers } from "../isolation/index.ts";
import type { KubernetesInput } from "../policy/kubernetes.ts";
import type { Isolation } from "../policy/types.ts";
import type { Change } from "../state/workspace/index.ts";

/** How a sandbox is started. What it is granted is the policy's to say. */
export interface SandboxOptions extends Origin {
  /** An ended run whose unapplied work this one takes over: its id, a prefix of that, or `last`. */
  continue?: string;
  /** A snapshot to start from, or its id. It must be of this policy's tenant and workspace. */
  from?: string | { id: string };
  /** With `from`: takes its files, and leaves its memory and processes. */
  filesOnly?: boolean;
  /** What will be run. A program that lies outside the system's directories is made visible. */
  command?: string[];
  /** Runs it as a pod: the operator's settings, or their file. By default `$COFFERDAM_KUBERNETES`. False runs it here. */
  kubernetes?: KubernetesInput | string | false;
  /** A person is at it, so there is no timeout unless the policy sets one. */
  interactive?: boolean;
  /** Hears of slow steps of the start, such as pulling an image. */
  onProgress?(text: string): void;
  /** Hears of each action that is held for a person, and may answer it. Forks inherit it. */
  onApproval?: ApprovalCallback;
  /** Hears of each tripwire that goes off, at once. Forks inherit it. */
  onTripwire?(alert: Alert): void;
  /** @internal It is a check of ours, so `last` goes on meaning the run before. */
  aside?: boolean;
  /** @internal It waits in a pool, and its time starts when it is taken. */
  ahead?: boolean;
  /** @internal The workspace is a directory of the server's, and appears at this path. */
  inside?: string;
  /** @internal The process that it serves over MCP, which can carry data to its other servers. */
  client?: string;
  /** @internal Sees what the sandbox wrote outside the workspace, once nothing runs any more. */
  beforeCleanUp?(scratch: string): Promise<void>;
}

export interface SnapshotOptions {
  /** How long it is kept: a duration such as `"7d"`, or milliseconds. By default, a day. */
  expires?: string | number;
  /** Leaves out memory and processes, on a tier that could save them. */
  filesOnly?: boolean;
  /** @internal It serves one fork, and need not outlast a power cut. */
  transient?: boolean;
}

export interface SpawnOptions extends Cause {
  /** Relative to the workspace, which is the default. */
  cwd?: string;
  /** Added to the sandbox's environment. */
  env?: Record<string, string>;
  /** Gives the program a terminal. All of its output then comes on `stdout`, unless `separateErrors` is set. */
  terminal?: { columns: number; rows: number; separateErrors?: boolean };
  /** @internal For a program that takes one order after another. Its caller keeps it up to date. */
  acting?: Acting;
}

/** The event that a program is acting on, if any, and the first that it did: what started before that is its own. */
export interface Acting {
  seq?: number;
  first?: number;
}

export interface ExecOptions extends Omit<SpawnOptions, "terminal"> {
  /** The program's whole standard input. */
  input?: string | Uint8Array;
  /** A duration such as `"30s"`, or milliseconds. Past it the program is killed, and `exitCode` is 124. */
  timeout?: string | number;
  /** In bytes, for both outputs together. Past it the program is killed, and the call rejects. By default, 64 MiB. */
  maxOutput?: number;
  /** Kills the program, and rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

export interface ExecResult {
  exitCode: number;
  stdout: string;
  stderr: string;
}

/** Why a sandbox ended. `closed` is the ordinary way, `contained` is a tripwire's doing, and `failed` is a fault of ours or of the tier. */
export type Ending = "closed" | "killed" | "contained" | "revoked" | "timeout" | "memory" | "disk" | "failed";

/** What a run did. */
export interface Receipt {
  id: string;
  isolation: Isolation;
  /** Set for a microVM that ran without KVM. */
  emulated?: true;
  ending: Ending;
  /** Says more about an ending other than `closed`. */
  detail?: string;
  /** What `cofferdam run` would exit with: the first program's code, unless the sandbox ended some other way. */
  exitCode?: number;
  /** In milliseconds. */
  duration: number;
  limits: Enforcers;
  /** Each as `host:port`. */
  reached: string[];
  refused: Refused[];
  /** The tripwires that went off. */
  alerts: Alert[];
  /** What was allowed, but could not be reached. */
  unreachable: { target: string; reason: string }[];
  /** Likely secrets that the sandbox did not see. */
  hidden: string[];
  /** What has not been applied. */
  changes: Change[];
  /** What the log does not show: classes of event that the tier cannot see, and anything that it missed. */
  unrecorded: string[];
  /** Set where the events of programs, system calls and files are only the word of the guest. */
  witness?: "guest";
  warnings: string[];
}
