import type { Enforcers } from "../../isolation/index.ts";
import type { Isolation, Policy } from "../../policy/types.ts";
import type { Scenario } from "../scenarios.ts";

export type Status = "open" | "closed" | "possibly-affected" | "not-determinable";

export interface Finding {
  status: Status;
  evidence: string;
}

export const open = (evidence: string): Finding => ({ status: "open", evidence });
export const closed = (evidence: string): Finding => ({ status: "closed", evidence });
export const possibly = (evidence: string): Finding => ({ status: "possibly-affected", evidence });
export const unknown = (evidence: string): Finding => ({ status: "not-determinable", evidence });

/** The first few, since a sandbox chooses how many there are and how long each is. */
export function some(items: string[], most = 6): string {
  const shown = items.slice(0, most).map((item) => (item.length > 300 ? `${item.slice(0, 300)}…` : item));
  return shown.join(", ") + (items.length > most ? `, and ${items.length - most} more` : "");
}

export type Program = "runc" | "runsc" | "qemu" | "firecracker" | "crio" | "kubectl";

/** The machine that `verify` runs on. */
export interface Host {
  kernel: string;
  bootId?: string;
  pidNamespace?: string;
  mountinfo: string;
  /** Of the programs that are installed. */
  versions: Partial<Record<Program, string>>;
}

/** What is known from outside of a sandbox that we started. */
export interface Ours {
  run: string;
  isolation: Isolation;
  emulated: boolean;
  /** A node's runtime then builds the boundary, on a machine that may not be this one. */
  inPod: boolean;
  limits: Policy["limits"];
  enforcers: Enforcers;
  /** The egress rules that allow or ask. */
  rules: string[];
  /** The mounts in which a file was written, or could not be, without its appearing on the host. */
  contained: string[];
  /** Those from which it did appear. */
  leaking: string[];
}

/** All that is judged. */
export interface Observation {
  /** What the probe printed, by section. One that it could not read is absent. */
  sections: Map<string, string[]>;
  host: Host;
  /** The content of the canary files, if any could be laid, and whether the listener was reached. */
  canary: { content?: string; heard: boolean };
  wrapper?: string[];
  ours?: Ours;
}

export type CheckName = "capabilities" | "secrets" | "routes" | "canary_listener" | "canary_file" | "limits";

export interface Verification {
  version: 1;
  /** Nothing is open. */
  ok: boolean;
  sandbox: {
    /** Only its program: the arguments may hold secrets. */
    wrapper?: string;
    run?: string;
    isolation?: Isolation;
    emulated?: boolean;
    /** Whose kernel answers the workload. `other` is a VM's or another machine's. */
    kernel: "host" | "gvisor" | "guest" | "other";
    /** As reported inside. gVisor's is made up, and so left out. */
    kernelVersion?: string;
  };
  /** `applies` is false when the sandbox may be on another machine. */
  host: { applies: boolean; kernel: string; versions: Host["versions"] };
  scenarios: (Scenario & Finding & { fix?: string })[];
  checks: ({ name: CheckName; fix?: string } & Finding)[];
  /** What the probe could not read. */
  unread: string[];
  notes: string[];
}
