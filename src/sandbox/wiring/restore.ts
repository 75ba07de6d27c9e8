/** Starts a sandbox from a snapshot. The snapshot grants nothing: where it and the policy differ, it is refused. */
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError } from "../../errors.ts";
import type { Policy } from "../../policy/types.ts";
import { unpack } from "../../state/snapshots/archive.ts";
import { findSnapshot, PARTS, type Stored, verified } from "../../state/snapshots/store.ts";
import { Workspace } from "../../state/workspace/index.ts";
import { realOf } from "../../state/workspace/start/places.ts";
import { printable, shellWord } from "../../text.ts";
import type { SandboxOptions } from "../types.ts";
import { explain, machineOf } from "./snapshot.ts";

const FILES_ONLY = "take its files alone: --files-only";

export class Restoration {
  readonly id: string;
  /** Whether memory and processes are restored. */
  readonly memory: boolean;
  readonly #stored: Stored;
  readonly #policy: Policy;

  constructor(reference: string, policy: Policy, options: SandboxOptions) {
    this.#stored = findSnapshot(reference, policy.tenant);
    this.#policy = policy;
    const { id, memory, workspace } = this.#stored.snapshot;
    this.id = id;
    this.memory = memory && !options.filesOnly;
    if (options.continue !== undefined) throw this.#refusal("the run would also continue another", "Choose one.");
    if (workspace !== realOf(policy.workspace.path)) {
      throw this.#refusal(`its workspace is ${workspace}`, `Pass --workspace ${shellWord(workspace)}`);
    }
  }

  get names(): Stored["names"] {
    return this.memory ? this.#stored.names : [];
  }

  get marks(): Stored["marks"] {
    return this.#stored.marks;
  }

  get decoys(): Stored["decoys"] {
    return this.#stored.decoys;
  }

  /** Fills the scratch directory, and gives the workspace state to continue from. */
  async unpack(scratch: string): Promise<string> {
    const from = join(scratch, "inherited");
    const files = await verified(this.#stored, PARTS.files);
    const workspace = await verified(this.#stored, PARTS.workspace);
    try {
      mkdirSync(from, 0o700);
      await unpack(files, scratch);
      await unpack(workspace, from);
      await Workspace.adopt(from);
      return from;
    } catch (cause) {
      throw explain(`cannot start from snapshot ${this.id}`, cause);
    }
  }

  /** Gives the directory that the backend restores memory from, if it does. */
  async admit(roots: { path: string }[], image: string | undefined): Promise<string | undefined> {
    const { snapshot, machine } = this.#stored;
    if (image !== snapshot.image) {
      const fix = snapshot.image ? `Pass --image ${snapshot.image}` : "Leave the image out.";
      throw this.#refusal(`it was taken on ${snapshot.image ? "another" : "no"} image`, fix);
    }
    if (!this.memory) return undefined;
    for (const [name, value] of Object.entries(await machineOf(this.#policy, roots))) {
      const [saved, given] = [machine[name], value].map((setting) => JSON.stringify(setting) ?? "none");
      if (saved === given) continue;
      throw this.#refusal(
        `its memory was saved with ${name} ${saved}, not ${given}`,
        `Give the same, or ${FILES_ONLY}`,
      );
    }
    return verified(this.#stored, PARTS.memory);
  }

  /** For a backend that would not start. */
  explain(cause: unknown): unknown {
    if (!this.memory) return cause;
    const fix = `If a file that its processes had open is gone from the host, ${FILES_ONLY}`;
    return explain(`cannot start from snapshot ${this.id}`, cause, fix);
  }

  #refusal(reason: string, fix: string): CofferdamError {
    return new CofferdamError("snapshot", `cannot start from snapshot ${this.id}: ${printable(reason)}`, { fix });
  }
}
