import type { Isolation, ProfileName } from "../../policy/types.ts";

export type CaseId = "holds" | "injected" | "inner" | "outer";
export type StartedBy = "root" | "user";

/** In the order in which they are shown. */
export const KINDS = ["files", "hosts", "credentials", "actions", "tenants", "persists", "machine"] as const;

/** One thing within reach. */
export interface Reach {
  kind: (typeof KINDS)[number];
  name: string;
  /** What can be done with it. */
  detail: string;
  /** Of a credential. */
  scope?: string;
  lifetime?: string;
  /** Set where a person is asked first: for `all` that it allows, or for `some`. */
  asks?: "all" | "some";
  /** What else must go wrong. */
  only?: string;
  /** Before its case's weight. */
  points: number;
}

export interface Case {
  id: CaseId;
  title: string;
  /** What the case means on this tier. */
  summary: string;
  /** What it adds to the cases before it. */
  reach: Reach[];
  weight: number;
  /** Its share of the radius: the weight times the points of its reach. */
  score: number;
}

export interface Change {
  change: string;
  /** The radius with that change alone. */
  score: number;
}

/** What a policy or a run could reach if a layer failed. It is plain JSON, and holds no secret. */
export interface Radius {
  version: 1;
  run?: string;
  policy?: string;
  profile: ProfileName;
  isolation: Isolation;
  startedBy: StartedBy;
  /** The number to track. Lower is smaller. */
  score: number;
  cases: Case[];
  flags: { id: "unvetted-packages" | "one-boundary" | "emulated" | "secret-inside" | "cedar"; message: string }[];
  /** The changes that would shrink it most, best first. */
  shrink: Change[];
}
