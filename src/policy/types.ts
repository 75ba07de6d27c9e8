import type { ApprovalsInput, ApprovalsPolicy } from "./approvals.ts";
import type { AuthorizationInput, AuthorizationPolicy } from "./authorization/index.ts";
import type { CredentialsInput, CredentialsPolicy } from "./credentials/index.ts";
import type { DomainsInput, DomainsPolicy } from "./domains.ts";
import type { EgressInput, EgressPolicy } from "./egress/index.ts";
import type { LogInput, LogPolicy } from "./log.ts";
import type { McpInput, McpPolicy } from "./mcp.ts";
import type { TripwiresInput, TripwiresPolicy } from "./tripwires.ts";

/** Whose code runs, which sets the weakest isolation that is accepted. */
export type ProfileName = "trusted" | "generated" | "multi-tenant" | "research";

/** What stands between the workload and the host. */
export type Isolation = "container" | "gvisor" | "microvm" | "wasm";

/** An agent CLI whose hosts, credential and home Cofferdam knows. With `:login`, its login serves for an API key. */
export type PresetName = `${"claude-code" | "codex" | "gemini"}${"" | ":login"}`;

/** A size with its unit, such as `"512MiB"` or `"2GB"`, or a number of bytes. */
export type Size = string | number;

/** A duration with its unit, such as `"30s"` or `"1h30m"`. */
export type Duration = string;

/** A host directory or file that appears read-only inside. */
export interface MountInput {
  path: string;
  /** Where it appears inside. By default, at its host path. */
  target?: string;
  /** Likely secrets below it that stay visible, relative to `path`. */
  reveal?: string[];
}

/** What a sandbox may use. Past a limit, the workload is refused, slowed or ended. */
export interface LimitsInput {
  /** By default, half of the machine's memory. */
  memory?: Size;
  /** Processors' worth of time, such as `1.5`. By default, no limit. */
  cpus?: number;
  /** Processes and threads. By default, 4,096. */
  pids?: number;
  /** What the sandbox may write. By default, 10 GiB. */
  disk?: Size;
  /** A duration or `"none"`. By default one hour, but none on a terminal. */
  timeout?: Duration;
}

/**
 * What a sandbox is granted: the content of a policy file, and the argument of `Sandbox.create`. The empty policy
 * grants a private copy of the current directory on gVisor, with no network and no credentials.
 *
 * @example
 * const policy: PolicyInput = {
 *   egress: { allow: [{ registry: "npm" }, "api.example.test"] },
 *   credentials: { API_KEY: { from: "env:API_KEY", hosts: ["api.example.test"] } },
 *   limits: { memory: "2GiB", timeout: "10m" },
 * };
 */
export interface PolicyInput {
  /** The format's version. */
  version?: 1;
  /** By default, `generated`. */
  profile?: ProfileName;
  /** By default the profile's floor. A weaker tier is refused. */
  isolation?: Isolation;
  /** An OCI image as the root filesystem, in place of the host's system directories. */
  image?: string;
  /** Inside an image, the workload is root, so that it can install packages. It is never the host's root. */
  root?: boolean;
  /** Lets the `multi-tenant` and `research` profiles accept a microVM that is emulated. */
  emulation?: boolean;
  /** Adds the hosts, credential, environment and home that this agent CLI needs. */
  preset?: PresetName;
  /** Whom the run is for. Part of its identity, like `agent` and `task`. By default, `default`. */
  tenant?: string;
  /** The name by which runs are listed, killed and revoked. By default the preset's name, or `default`. */
  agent?: string;
  /** What the run is doing, such as a ticket's id. */
  task?: string;
  /** The directory that the workload gets a private copy of. */
  workspace?: {
    /** By default, the current directory. */
    path?: string;
    /** Likely secrets that stay visible, relative to the workspace. */
    reveal?: string[];
    /** Lets git read a repository above the workspace, and borrowed objects: all of their history. */
    outsideHistory?: boolean;
  };
  /** Further host paths, read-only. A string is `PATH` or `PATH:TARGET`. */
  mounts?: (string | MountInput)[];
  /** The name of a home directory that persists between this project's runs. By default the home is thrown away. */
  home?: string;
  /** Variables that the workload can read. Secrets belong under `credentials`. */
  env?: Record<string, string | number | boolean>;
  /** Ports to reach from the host's loopback: `3000`, or `"8080:3000"` as `HOST:SANDBOX`. Host port 0 is any free one. */
  publish?: (number | string)[];
  /** Where the workload may connect. By default, nowhere. */
  egress?: EgressInput;
  /** Secrets that the gateway attaches, by the name of the variable that holds each one's placeholder. */
  credentials?: CredentialsInput;
  /** Which actions are allowed, denied or held for a person. */
  authorization?: AuthorizationInput;
  /** Credentials and hosts that must not meet in one run. */
  domains?: DomainsInput;
  /** How a held action is put to a person. */
  approvals?: ApprovalsInput;
  /** Remote MCP servers, whose tool calls the gateway reads. */
  mcp?: McpInput;
  /** Decoys, and rules on events that alert, freeze or kill. */
  tripwires?: TripwiresInput;
  /** Where events are exported to, and how long they are kept. */
  log?: LogInput;
  limits?: LimitsInput;
}

/** A policy that has been checked, with its defaults applied, its preset expanded and its paths absolute. */
export interface Policy {
  profile: ProfileName;
  isolation: Isolation;
  image?: string;
  root: boolean;
  emulation: boolean;
  tenant: string;
  agent: string;
  task?: string;
  /** The policy file's absolute path. */
  source?: string;
  workspace: { path: string; reveal: string[]; outsideHistory?: boolean };
  /** Read-only. */
  mounts: { path: string; target: string; reveal: string[] }[];
  /** The name of a home that persists for this project. */
  home?: string;
  env: Record<string, string>;
  /** A preset's default settings, by their path inside. One below `~/` is written only if it is not there yet. */
  seeds: Record<string, string>;
  /** A `host` of 0 is any free port. */
  publish: { host: number; sandbox: number }[];
  egress: EgressPolicy;
  credentials: CredentialsPolicy;
  authorization: AuthorizationPolicy;
  domains: DomainsPolicy;
  approvals: ApprovalsPolicy;
  mcp: McpPolicy;
  tripwires: TripwiresPolicy;
  log: LogPolicy;
  /** Sizes are in bytes. `timeout` is in milliseconds: undefined when not given, and `Infinity` for `none`. */
  limits: { memory: number; cpus?: number; pids: number; disk: number; timeout?: number };
}

/** The flags of `cofferdam run`, as typed. A single value replaces the file's, and a list adds to the file's. */
export interface PolicyFlags {
  profile?: string;
  isolation?: string;
  image?: string;
  root?: boolean;
  preset?: string;
  tenant?: string;
  agent?: string;
  task?: string;
  workspace?: string;
  reveal?: string[];
  outsideHistory?: boolean;
  /** `PATH` or `PATH:TARGET`. */
  mount?: string[];
  home?: string;
  /** `NAME=VALUE`, or `NAME` for the host's value. */
  env?: string[];
  /** `PORT` or `HOST:SANDBOX`. */
  publish?: string[];
  allow?: string[];
  memory?: string;
  cpus?: string;
  pids?: string;
  disk?: string;
  timeout?: string;
}
