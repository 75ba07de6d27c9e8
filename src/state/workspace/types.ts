/** What the sandbox's workspace is made from. */
export interface WorkspaceOptions extends MountOptions {
  /** Absolute paths that `apply` holds back, such as the policy file. */
  protect: string[];
  /** The `directory` of an ended run whose unapplied work this one takes over. */
  from?: string;
  /** With `from`: that run's processes go on, and so need even git's locks and scratch files. */
  exactly?: boolean;
  /** Shows the git directory of a repository above the workspace, and the objects that a repository borrows. */
  outsideHistory?: boolean;
  /** For a directory of the server's, which a client may have filled: where it appears. Nothing in it leads to the host. */
  inside?: string;
  /** The id that owns the workspace inside, on a tier whose files are otherwise as git saw them on the host. */
  owner?: number;
  /** The sandbox is elsewhere. The mask then hides with symlinks, since not every filesystem can hold a whiteout. */
  unmounted?: boolean;
}

export interface MountOptions {
  path: string;
  /** Likely secrets that stay visible: paths or globs, relative to `path`. */
  reveal: string[];
  /** Absolute files that credentials come from. They are hidden whatever `reveal` says. */
  hide: string[];
  /** A place in the run's state that does not exist yet. */
  directory: string;
}

/** One overlay to mount at `path`. */
export interface Root {
  path: string;
  /** Top first. */
  lower: string[];
  upper: string;
  work: string;
}

/** A read-only mount: an overlay of `lower`, or a plain bind when that is a single file. */
export interface PreparedMount {
  path: string;
  lower: string[];
  hidden: string[];
}

/**
 * Why `apply` leaves a change out. Naming the path applies a `held` or `ignored` one.
 * - `held`: it would run code on the host later.
 * - `ignored`: git's ignore rules cover it, and it is not tracked.
 * - `hidden`: the host's file there was hidden from the sandbox.
 * - `git`: it is in a git directory, and is not an object, a ref, a reflog or the index.
 * - `unsupported`: a socket, pipe or device, or past a stated limit.
 * - `in-use`: the live sandbox still reads the host's file, through a directory that it renamed.
 */
export type LeftOut = "held" | "ignored" | "hidden" | "git" | "unsupported" | "in-use";

/** One path that the sandbox changed and that has not been applied. */
export interface Change {
  /** Relative to the workspace. A byte that is not UTF-8 is the lone surrogate U+DC00 + byte. */
  path: string;
  status: "added" | "modified" | "deleted";
  type: "file" | "symlink" | "directory" | "special";
  /** Set when the path is in a git directory, and so is no part of the patch. */
  git?: true;
  leftOut?: LeftOut;
  /** For an `ignored` change: the topmost ignored path at or above it. Naming that applies all below. */
  under?: string;
}

export interface Conflict {
  path: string;
  reason: string;
}

/** A commit made inside that changes files which `apply` would hold back. Checking it out writes them. */
export interface FlaggedCommit {
  commit: string;
  paths: string[];
}

export interface Patch {
  changes: Change[];
  /** The text, in pieces that each end a line. */
  parts: string[];
}

export interface DiffOptions {
  /** With false, a binary file is only named. Such a patch is for reading, not for `git apply`. */
  binary?: boolean;
  /** @internal Hears of the bytes that `show` is about to read, or has kept, and throws to stop it. */
  weigh?(bytes: number): void;
}

export interface ApplyOptions {
  /** On a conflict, keep the host's version and write the sandbox's beside it, with `.sandbox` added to its name. */
  keepBoth?: boolean;
  /** The stamps of the changes that a person read. Any other change that would be applied is then a conflict. */
  shown?: string[];
}

export interface ApplyResult {
  applied: Change[];
  /** Paths that were edited on both sides and merged. */
  merged: string[];
  /** With `keepBoth`: the paths in conflict, at which the host's version stays. */
  kept: string[];
  /** Where `keepBoth` put the sandbox's versions. */
  beside: string[];
  leftOut: Change[];
  flagged: FlaggedCommit[];
}

/** What an ended run left. */
export interface WorkspaceSummary {
  changes: Change[];
  /** Why the changes could not be listed. They are kept all the same. */
  problem?: string;
}
