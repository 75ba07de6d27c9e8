/** Starts sandboxes, here or as pods, each on a workspace that the server owns. */
import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { resolvePolicy } from "../../policy/load.ts";
import { GATE, Sandbox } from "../../sandbox/sandbox.ts";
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

/** A pooled sandbox that nobody takes is replaced after this long. */
export const SHELF_LIFE_MS = 3_600_000;
/** A pause takes time. If it has not happened by this long after the timeout, the run's own timer ends it. */
export const TIME_TO_PAUSE_MS = 600_000;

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

/**
 * The fleet sets each run's timeout as it goes. The policy's is the watchdog's too, which cannot be put off, so it is
 * only a backstop beyond the longest that a run can last. One that is paused in place has no such bound.
 */
export function policyOf({ policy, tenant: { ceiling } }: Plan, workspace: string, image = policy.image) {
  const backstop = ceiling.limits.timeout + SHELF_LIFE_MS + 2 * TIME_TO_PAUSE_MS;
  const isBounded = backstop <= LONGEST_TIMEOUT && (policy.isolation === "gvisor" || policy.isolation === "microvm");
  const limits = { ...policy.limits, timeout: isBounded ? `${backstop}ms` : "none" };
  return resolvePolicy(
    { ...policy, image, limits, workspace: { ...policy.workspace, path: workspacePath(workspace) } },
    ceiling.base,
  );
}

export interface Launch {
  workspace: string;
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
  readonly #kubernetes: Config["kubernetes"];
  #count = 0;

  constructor({ capacity, kubernetes }: Config) {
    this.#kubernetes = kubernetes;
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

  async #start(plan: Plan, { workspace, image, options }: Launch): Promise<Sandbox> {
    this.requireOpen();
    mkdirSync(workspacePath(workspace), { recursive: true, mode: 0o700 });
    const box = await Sandbox.create(policyOf(plan, workspace, image), {
      ...options,
      kubernetes: this.#kubernetes,
      inside: plan.inside,
      aside: true,
      onTripwire: ({ run, action }) => action === "freeze" && this.tripped.add(run),
    });
    try {
      box[GATE].setTimeout(SHELF_LIFE_MS);
      return box;
    } catch (error) {
      await (options?.continue ? box.close() : box.discard());
      throw error;
    }
  }
}
