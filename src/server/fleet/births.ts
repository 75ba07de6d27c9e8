/** New sandboxes: from a pool, a template, a snapshot, or an ended run's work. */
import { mkdirSync } from "node:fs";
import { formatDuration } from "../../policy/units.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import { type Ask, overlay, parseAsk } from "../ceiling/index.ts";
import { ServerError } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import type { Tenant } from "../tenants.ts";
import { LONGEST_TIMEOUT, newId, plan, policyOf, workspacePath } from "./launcher.ts";
import type { Lives } from "./lives.ts";
import type { Pools } from "./pools.ts";
import type { CreateRequest, Hosted, HostedSnapshot } from "./types.ts";

const HOUR = 3_600_000;
const MOST_STORED = { metadata: 64 * 1024, all: 1024 ** 2 };

/** What a new sandbox takes over. */
export interface Origin extends Pick<HostedSnapshot, "template" | "workspace" | "image" | "data" | "ask"> {
  options: { from: string; filesOnly?: boolean } | { continue: string };
}

/** What decides the machine. A snapshot grants nothing, so egress and credentials must be asked for again. */
export const machineOf = ({ egress, credentials, agent, task, ...machine }: Ask): Ask => machine;

export function checkTimeout({ ceiling }: Tenant, timeout: number | undefined): number {
  const most = Math.min(ceiling.limits.timeout, LONGEST_TIMEOUT);
  if (timeout === undefined || timeout === Infinity) return Math.min(timeout ?? HOUR, most);
  if (timeout >= 0 && timeout <= most) return Math.max(1, Math.round(timeout));
  throw new ServerError(400, `the timeout must be from 0 to ${formatDuration(most)}`, { kind: "policy" });
}

export function checkSize({ metadata, data, ask }: Pick<Hosted, "metadata" | "data" | "ask">): void {
  if (JSON.stringify(metadata).length > MOST_STORED.metadata) throw new ServerError(413, "the metadata is over 64KiB");
  if (JSON.stringify([data, ask]).length > MOST_STORED.all) throw new ServerError(413, "the settings are over 1MiB");
}

export async function create(lives: Lives, pools: Pools, caller: Caller, request: CreateRequest, origin?: Origin) {
  const { tenant, signal } = caller;
  const began = performance.now();
  const ask = overlay(origin?.ask ?? {}, parseAsk(request.policy));
  const template = await lives.templates.find(tenant, origin?.template ?? request.template ?? "base");
  const planned = plan(tenant, template, ask);
  const timeout = checkTimeout(tenant, request.timeout ?? planned.timeout);
  const [id, fresh] = [newId(), newId()];
  const { isolation, limits, agent } = policyOf(planned, fresh);
  const { metadata = {}, onTimeout = "kill", keepMemory = true, autoResume = false, disposable = false } = request;
  const now = Date.now();
  let hosted: Hosted = {
    ...{ id, tenant: tenant.name, state: "starting", owner: lives.owner, run: null, snapshot: null, stored: 0 },
    ...{
      home: lives.here.home,
      workspace: origin?.workspace ?? fresh,
      inside: planned.inside,
      template: template.name,
      ask,
      isolation,
      agent,
    },
    ...{ limits: { ...limits, timeout: undefined } as Hosted["limits"], memory: limits.memory, keyId: caller.keyId },
    ...{ metadata, data: { ...origin?.data, ...request.data }, onTimeout, keepMemory, autoResume, disposable },
    ...{ created: now, started: now, timeout, deadline: now + timeout, due: null },
  };
  checkSize(hosted);
  return lives.turns.take(id, async () => {
    lives.launcher.requireOpen();
    await lives.requireStorage(tenant);
    await lives.records.save(hosted, { tenant, more: { running: 1, memory: limits.memory } });
    let box: Sandbox | undefined;
    try {
      const isPlain = !origin && !request.fill && !request.options?.trigger && !request.options?.traceparent;
      const warm = isPlain ? pools.take(planned) : undefined;
      const workspace = warm?.workspace ?? origin?.workspace ?? fresh;
      hosted = { ...hosted, workspace };
      if (request.fill && !origin) {
        mkdirSync(workspacePath(workspace), { recursive: true, mode: 0o700 });
        await request.fill(workspacePath(workspace));
      }
      const { trigger, traceparent } = request.options ?? {};
      const options = { trigger, traceparent, ...origin?.options };
      const launch = { workspace, image: origin?.image, options, signal };
      box = warm?.box ?? (await lives.launcher.start(planned, launch));
      // Nobody would learn its id. One that has taken over a run's work must be kept all the same.
      if (!("continue" in options)) signal.throwIfAborted();
      const attached = await lives.attach(hosted, box, caller.label);
      const source = warm ? "pool" : origin ? "snapshot" : "cold";
      lives.metrics.starts.observe({ tenant: tenant.name, source }, (performance.now() - began) / 1000);
      return { hosted: attached, box };
    } catch (error) {
      lives.metrics.failedStarts.inc({ tenant: tenant.name });
      await (origin && "continue" in origin.options ? box?.close() : box?.discard());
      await lives.records.forget(hosted);
      await lives.collect(hosted.workspace);
      throw error;
    }
  });
}
