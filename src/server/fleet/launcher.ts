/** Starts sandboxes on this machine, each on a workspace that the server owns. */
import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { resolvePolicy } from "../../policy/load.ts";
import { Sandbox } from "../../sandbox/sandbox.ts";
import type { SandboxOptions } from "../../sandbox/types.ts";
import { removeTree } from "../../state/workspace/index.ts";
import { type Ask, type Grant, narrow, overlay } from "../ceiling/index.ts";
import type { Config } from "../config.ts";
import { ServerError } from "../errors.ts";
import { serverDirectory } from "../store/sqlite.ts";
import type { Tenant } from "../tenants.ts";
import { Queue } from "./queue.ts";
import type { Template } from "./types.ts";

/** Node's timers reach no further. */
export const LONGEST_TIMEOUT = 24 * 86_400_000;

export const newId = () => randomBytes(10).toString("hex");
const workspaces = () => join(serverDirectory(), "workspaces");
export const workspacePath = (id: string) => join(workspaces(), id);
export const workspaceIds = () => (existsSync(workspaces()) ? readdirSync(workspaces()) : []);

export async function removeWorkspace(id: string): Promise<void> {
  try {
    // Most are empty, and this needs no process.
    rmdirSync(workspacePath(id));
  } catch {
    await removeTree(workspacePath(id));
  }
}

/** A request that has passed the tenant's ceiling. */
export interface Plan extends Grant {
  tenant: Tenant;
  template: Template;
}

export function plan(tenant: Tenant, template: Template, ask: Ask): Plan {
  return { ...narrow(tenant.ceiling, overlay(template.ask ?? {}, ask), template.offer), tenant, template };
}

export function policyOf({ policy, tenant }: Plan, workspace: string, timeout: number, image = policy.image) {
  const limits = { ...policy.limits, timeout: `${Math.min(timeout, LONGEST_TIMEOUT)}ms` };
  return resolvePolicy(
    { ...policy, image, limits, workspace: { path: workspacePath(workspace) } },
    tenant.ceiling.base,
  );
}

export interface Launch {
  workspace: string;
  timeout: number;
  /** The id of a snapshot's image, whose tag may have moved since. */
  image?: string;
  options?: SandboxOptions;
  signal?: AbortSignal;
}

export class Launcher {
  readonly queue: Queue;
  /** Runs that a tripwire has frozen at some time. */
  readonly tripped = new Set<string>();
  closed = false;
  readonly #capacity: Config["capacity"];
  #count = 0;

  constructor({ capacity }: Config) {
    this.#capacity = capacity;
    this.queue = new Queue(capacity);
  }

  get isFull(): boolean {
    return this.#count >= this.#capacity.sandboxes;
  }

  requireOpen(): void {
    if (this.closed) throw new ServerError(503, "the server is shutting down", { retryAfter: 5 });
  }

  async start(plan: Plan, launch: Launch): Promise<Sandbox> {
    if (this.isFull) throw new ServerError(503, "the server holds as many sandboxes as it can", { retryAfter: 5 });
    this.#count++;
    try {
      const box = await this.queue.run(plan.tenant.name, () => this.#start(plan, launch), launch.signal);
      void box.ended.then(() => {
        this.#count--;
        this.tripped.delete(box.id);
      });
      return box;
    } catch (error) {
      this.#count--;
      throw error;
    }
  }

  async #start(plan: Plan, { workspace, timeout, image, options }: Launch): Promise<Sandbox> {
    this.requireOpen();
    mkdirSync(workspacePath(workspace), { recursive: true, mode: 0o700 });
    const box = await Sandbox.create(policyOf(plan, workspace, timeout, image), {
      ...options,
      inside: plan.inside,
      aside: true,
      onTripwire: ({ run, action }) => action === "freeze" && this.tripped.add(run),
    });
    try {
      if (!options?.from) await plan.template.prepare?.(box);
      return box;
    } catch (error) {
      await (options?.continue ? box.close() : box.discard());
      throw error;
    }
  }
}
