/** What every reader makes of its format, and all that the rules see. */
import type { Isolation } from "../../policy/types.ts";

export const SEVERITIES = ["low", "medium", "high", "critical"] as const;
export type Severity = (typeof SEVERITIES)[number];

export const rank = (severity: Severity) => SEVERITIES.indexOf(severity);

export interface Place {
  file: string;
  line: number;
}

/** A setting, and where it is written. */
export interface Written<Value = string> {
  value: Value;
  at: Place;
}

export type Namespace = "pid" | "network" | "ipc" | "uts" | "user" | "cgroup" | "mount";
export type Confinement = "seccomp" | "AppArmor" | "SELinux" | "masked paths";
export type Limit = "memory" | "CPU" | "processes" | "time";

/** Something of the host's. Its source starts with `.` in the project, and with `~` in the user's home. */
export interface Mount {
  source: string;
  readOnly: boolean;
  at: Place;
}

export interface Volume {
  /** The same for every workload that would get the same storage. */
  id: string;
  name: string;
  readOnly: boolean;
  at: Place;
}

/** Never its value. */
export interface Credential {
  name: string;
  /** Whether the value stands in an audited file, or is handed in from elsewhere. */
  literal: boolean;
  at: Place;
}

/** A right in the cluster that leads out of the pod. */
export interface Grant {
  power: string;
  createsPods: boolean;
  severity: Severity;
  at: Place;
}

/** Something that the files do not settle. Its severity is that of what it could plausibly turn out to be. */
export interface Unknown {
  what: string;
  severity: Severity;
  at: Place;
}

export interface Workload {
  name: string;
  /** Whose words a fix should use. */
  platform: "docker" | "compose" | "kubernetes" | "oci" | "cofferdam";
  at: Place;
  /** Where the pod starts that it shares with others. */
  group?: Place;
  /** Only part of a workload, so a guard that it leaves out may be set elsewhere. */
  fragment?: boolean;
  tier: Written<Isolation>;
  privileged?: Place;
  /** Those added, in upper case and without `CAP_`. */
  capabilities: Written[];
  hostNamespaces: Written<Namespace>[];
  unconfined: Written<Confinement>[];
  mounts: Mount[];
  /** The host of a container engine's API that it is pointed at. */
  engineHost?: Written;
  /** A path, or a cgroup rule such as `b *:* rwm`. */
  devices: Written[];
  /** `mapped` is root inside and someone else on the host. */
  user: Written<"root" | "mapped" | "other" | "the image's">;
  egress: Written<"none" | "restricted" | "open">;
  openDns?: Place;
  credentials: Credential[];
  /** The account whose token is mounted. */
  serviceAccount?: Written;
  grants: Grant[];
  limits: Partial<Record<Limit, boolean>>;
  volumes: Volume[];
  unknowns: Unknown[];
}

/** A container as its engine would start it with nothing said. */
export function newWorkload(name: string, platform: Workload["platform"], at: Place): Workload {
  return {
    name,
    platform,
    at,
    tier: { value: "container", at },
    capabilities: [],
    hostNamespaces: [],
    unconfined: [],
    mounts: [],
    devices: [],
    user: { value: "the image's", at },
    egress: { value: "open", at },
    credentials: [],
    grants: [],
    limits: { memory: false, CPU: false, processes: false },
    volumes: [],
    unknowns: [],
  };
}

/** Why a file, or a part of it, was not understood. The message never quotes the file, which may hold a secret. */
export class Unreadable extends Error {
  readonly at?: Place;

  constructor(message: string, at?: Place) {
    super(message);
    this.at = at;
  }
}
