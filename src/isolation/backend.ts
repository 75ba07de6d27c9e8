import type { Socket as DatagramSocket } from "node:dgram";
import type { Server } from "node:net";
import type { EgressRule } from "../policy/egress/index.ts";
import type { CgroupPort } from "../policy/ports.ts";
import type { Isolation, Policy } from "../policy/types.ts";
import type { Channel } from "./channel.ts";
import type { Recording } from "./records.ts";

/** What a tier does, for the policy, the receipt and the conformance suite to read. */
export interface Capabilities {
  /** The workload's system calls go to the host's kernel. */
  sharesKernel: boolean;
  /** The classes of event that reach the log. */
  logs: readonly string[];
  /** Set where what is logged of processes, calls and files rests on the word of a kernel that the workload runs on. */
  witness?: "guest";
  /** What it runs: any Linux program, or only `js`, `python` and WASI modules. */
  programs: "linux" | "wasm";
  /** It can take an image as its root file system. */
  images: boolean;
  /** What a snapshot holds: files alone, or memory and running processes too. */
  snapshots: "none" | "files" | "memory";
  /** Set where it does not run on this machine. */
  placement?: "kubernetes";
}

/** What the workload sees of the host. */
export interface View {
  /** In place of the host's system directories. `layers` has the top one first. With `root`, the workload is uid 0. */
  image?: { layers: string[]; root: boolean };
  /** Copy-on-write: each is an overlay at `path`. `lower` has the top layer first. */
  overlays: { path: string; lower: string[]; upper: string; work: string }[];
  /** Read-only: the layers of a directory, or a single file. */
  mounts: { target: string; lower: string[] }[];
  /** `source` is a directory that persists. Without it, the home is thrown away. */
  home: { path: string; source?: string; user?: string };
  /** Host directories and files to show read-only at their own paths. */
  toolchains: string[];
  /** By absolute path below /etc, or `~/` for the home. */
  files: Record<string, string | Uint8Array>;
  /** Like `files`, but one that a persistent home has already is left as it is. */
  seeds: Record<string, string>;
  /** Host paths that must not show through a system directory or a toolchain. */
  hidden: string[];
  /** Files inside, by absolute path or `~/`, whose opening is logged as `{ type: "file", action: "read", target }`. */
  watched?: string[];
}

/** The watchdog's clock starts before the sandbox is up, and the supervisor's own after. */
export const TIMEOUT_MARGIN_MS = 3000;

export type Limit = "memory" | "disk" | "pids" | "timeout";

/** What the machine reports. The sockets are its only way out. */
export interface MachineEvents {
  listener(server: Server): void;
  resolver(socket: DatagramSocket): void;
  /** A packet that the kernel refused: anything but TCP to a made-up address and DNS to the resolver. */
  packet(packet: { protocol: number; address: string; port: number }): void;
  /** Refused packets that came too fast to be described. */
  flood(count: number): void;
  /** All but `pids` end the machine. */
  limit(limit: Limit): void;
  /** The guest broke the protocol. */
  violation(reason: string): void;
}

export interface MachineSpec extends View {
  /** A private directory for what the workload writes outside the overlays. */
  scratch: string;
  policy: Policy;
  /** What will be run, where that is known. */
  command?: string[];
  /** A directory that `checkpoint` wrote, to start from. It is shared with other restores, and must not be changed. */
  restore?: string;
  /** Tells a person about something slow, such as a download. */
  progress(text: string): void;
  limits: Policy["limits"];
  cgroups: CgroupPort;
  on: MachineEvents;
  recording?: Recording;
}

/** What holds each limit: a kernel, or a watchdog that allows a short overshoot. */
export type Enforcers = Partial<
  Record<"memory" | "pids" | "cpus" | "disk", "cgroup" | "rlimit" | "gvisor" | "watchdog">
>;

/** Measured from outside, with the engine's own share. `cpu` is in milliseconds so far, and the others in bytes. */
export type Usage = Record<"cpu" | "memory" | "disk", number>;

/** A running sandbox, whose guest is ready. */
export interface Machine {
  channel: Channel;
  enforcers: Enforcers;
  /** Settles when nothing inside runs any more and all of its output has been read, with what the engine printed. */
  stopped: Promise<string>;
  /** Settles when its namespaces are gone too. */
  gone: Promise<void>;
  /** A microVM that runs without KVM. */
  emulated?: boolean;
  /** What it refuses without telling the log, for the receipt. */
  unrecorded?: string[];
  /** What was verified before any workload could start, for the log. */
  checks?: Record<string, boolean>;
  /**
   * Where the tier declares `memory` snapshots: saves memory and processes into a new directory, and goes on.
   * `whileStopped` copies the files, at the same instant.
   */
  checkpoint?(directory: string, whileStopped?: () => Promise<void>): Promise<void>;
  /** The variables of an image that only the machine has seen. */
  env?: Record<string, string>;
  /** Where not every port leads to the gateway: makes those of a rule that is being added do so. */
  admit?(rule: EgressRule): Promise<void>;
  /** Stops every process, from outside. `launch` provides both. */
  pause(): Promise<void>;
  resume(): Promise<void>;
  /** Has the watchdog count so many milliseconds from now, in place of the timeout that it started with. */
  limitTime?(ms: number): void;
  /** Undefined once it has ended. */
  usage?(): Promise<Usage | undefined>;
  /** Settles once the recording has heard of all that the workload has done so far. */
  flush(): Promise<void>;
  stop(): void;
}

/** One tier of isolation. */
export interface Backend {
  tier: Isolation;
  capabilities: Capabilities;
  /** Rejects with the cause and the fix if the tier cannot run here. Nothing of the workload has run by then. */
  start(spec: MachineSpec): Promise<Machine>;
}
