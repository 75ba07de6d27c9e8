export { type Radius, radiusOfPolicy, radiusOfRun } from "./assessment/radius/index.ts";
export type {
  Approval,
  ApprovalAnswer,
  ApprovalCallback,
  ApproveOptions,
  DenyOptions,
} from "./authorization/approvals/types.ts";
export type { ToolCall } from "./authorization/tool-call.ts";
export { CofferdamError, type ErrorCode } from "./errors.ts";
export type { Cause, Origin, Step } from "./evidence/cause.ts";
export type { EventType, RunEvent } from "./evidence/events.ts";
export type { Refused } from "./evidence/tally.ts";
export type { Alert } from "./evidence/tripwires/index.ts";
export type { Capabilities, SandboxProcess } from "./isolation/index.ts";
export type { Action, Verdict } from "./policy/actions.ts";
export type { KubernetesInput } from "./policy/kubernetes.ts";
export { loadPolicy } from "./policy/load.ts";
export type * from "./policy/types.ts";
export { type Killed, type KillOptions, type KillTarget, kill } from "./sandbox/containment/kill.ts";
export { type PoolOptions, SandboxPool } from "./sandbox/pool.ts";
export type { FileInfo, Files } from "./sandbox/programs/files.ts";
export { Sandbox } from "./sandbox/sandbox.ts";
export type { RemotePolicy, Server } from "./sandbox/side.ts";
export type * from "./sandbox/types.ts";
export type { Snapshot } from "./state/snapshots/store.ts";
export {
  type ApplyOptions,
  type ApplyResult,
  type Change,
  ConflictError,
  type LeftOut,
} from "./state/workspace/index.ts";
