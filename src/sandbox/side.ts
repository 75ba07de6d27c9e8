/** What stands behind a `Sandbox`: local.ts supervises the run in this process, and src/client asks a server to. */
import type { Approval, ApprovalAnswer } from "../authorization/approvals/types.ts";
import type { ToolCall } from "../authorization/tool-call.ts";
import type { Step } from "../evidence/cause.ts";
import type { Recorder, RunEvent } from "../evidence/events.ts";
import type { Capabilities, SandboxProcess } from "../isolation/index.ts";
import type { Verdict } from "../policy/actions.ts";
import type { Isolation, PolicyInput } from "../policy/types.ts";
import type { Snapshot } from "../state/snapshots/store.ts";
import type { Workspace } from "../state/workspace/index.ts";
import type { Direct } from "./programs/direct.ts";
import type { Files } from "./programs/files.ts";
import type { Programs } from "./programs/programs.ts";
import type { Receipt, SnapshotOptions, SpawnOptions } from "./types.ts";
import type { Authorization } from "./wiring/authorization.ts";

/** A `cofferdam serve`. The key is by default `$COFFERDAM_API_KEY`. */
export type Server = string | URL | { url: string | URL; key?: string };

/** What a client asks of a server. Whatever names the host is for the server's operator to set. */
export interface RemotePolicy extends Omit<PolicyInput, "credentials"> {
  server: Server;
  /** By the names that the operator gave them. */
  credentials?: string[];
}

/** What a gate outside the gateway, or a server's session, needs of a run. */
export interface Gate extends Pick<Authorization, "authorize" | "observe">, Pick<Programs, "blame"> {
  record: Recorder;
  direct: Direct;
  flush(): unknown;
  isOver(): boolean;
  setTimeout(ms: number): void;
  /** Starts the time of one that has waited in a pool. False if it is no longer fit for use. */
  begin(): boolean;
  /** Hears that the log has grown, or that an action is held. Gives the function that stops it. */
  watch(changed: (event?: RunEvent) => void): () => void;
}

export interface Side {
  readonly id: string;
  readonly isolation: Isolation;
  readonly emulated: boolean;
  readonly capabilities: Capabilities;
  readonly workspace: string;
  readonly ports: Readonly<Record<number, number>>;
  readonly files: Files;
  readonly ended: Promise<Receipt>;
  readonly paused: boolean;
  readonly work: Pick<Workspace, "changes" | "diff" | "apply" | "discard">;
  readonly gate?: Gate;
  spawn(command: readonly string[], options: SpawnOptions): SandboxProcess;
  allow(rule: string): Promise<void>;
  authorize(call: ToolCall): Promise<Verdict>;
  step(step: Step): Promise<number>;
  approvals(): Approval[];
  answer(id: string, answer: ApprovalAnswer): Promise<void>;
  setPaused(paused: boolean): Promise<void>;
  snapshot(options: SnapshotOptions): Promise<Snapshot>;
  /** That many copies from one instant, or none. */
  fork(count: number, filesOnly: boolean | undefined): Promise<Side[]>;
  events(): RunEvent[];
  close(): Promise<Receipt>;
}

export async function discard(side: Side): Promise<void> {
  await side.close();
  await side.work.discard();
}

/** Starts `count` sandboxes one after another. If one fails, those before it are discarded. */
export async function allOrNone(count: number, start: () => Promise<Side>): Promise<Side[]> {
  const sides: Side[] = [];
  try {
    while (sides.length < count) sides.push(await start());
    return sides;
  } catch (error) {
    await Promise.all(sides.map(discard));
    throw error;
  }
}
