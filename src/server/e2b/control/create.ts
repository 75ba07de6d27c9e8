import * as z from "zod/mini";
import type { Services } from "../../app.ts";
import { ServerError } from "../../errors.ts";
import type { Entered } from "../../fleet/types.ts";
import type { Caller } from "../../http/auth.ts";
import { variablesSchema } from "../target.ts";
import { type Egress, egressOf, isGiven, networkSchema, unsupported } from "./settings.ts";
import { snapshotCalled } from "./snapshots.ts";

/** E2B's own default, in milliseconds. */
const USUAL_TIMEOUT = 300_000;

export const secondsSchema = z.number().check(z.gte(0));
const flag = z.nullish(z.boolean());

/** Strict, so that an option of a newer package is refused and not passed over. */
export const createSchema = z.strictObject({
  templateID: z.prefault(z.string().check(z.minLength(1), z.maxLength(256)), "base"),
  timeout: z.optional(secondsSchema),
  metadata: z.nullish(z.record(z.string(), z.string())),
  envVars: z.nullish(variablesSchema),
  allow_internet_access: flag,
  network: z.optional(networkSchema),
  secure: flag,
  autoPause: flag,
  autoPauseMemory: flag,
  autoResume: z.nullish(z.strictObject({ enabled: z.boolean() })),
  mcp: z.optional(z.unknown()),
  iam: z.optional(z.unknown()),
  volumeMounts: z.optional(z.unknown()),
});

/** A client's rules add to its template's, and cannot take from them. It must not think that they have. */
export async function requireShut({ templates }: Services, { tenant }: Caller, name: string, { isShut }: Egress) {
  const { allow = [], ask = [] } = (isShut && (await templates.find(tenant, name)).ask?.egress) || {};
  if (allow.length + ask.length === 0) return;
  const fix = "Take a template that opens none, or name its hosts in network.denyOut.";
  throw new ServerError(400, `the template ${JSON.stringify(name)} opens egress, which cannot be shut whole\n  ${fix}`);
}

export async function create(
  services: Services,
  caller: Caller,
  body: z.output<typeof createSchema>,
): Promise<Entered> {
  const { fleet } = services;
  const { templateID: name, network, envVars } = body;
  if (body.mcp) throw unsupported("the mcp option", "Start the MCP server as a command, and reach it on its port.");
  if (isGiven(body.iam))
    throw unsupported("the iam option", "The operator can mint credentials in the template's policy.");
  if (isGiven(body.volumeMounts)) throw unsupported("volumeMounts", "Keep files with a pause or a snapshot.");
  const wanted = egressOf(caller.tenant, network, body.allow_internet_access);
  const snapshot = await snapshotCalled(services, caller, name);
  await requireShut(services, caller, snapshot?.template ?? name, wanted);
  return fleet.create(caller, {
    ...(snapshot ? { from: snapshot.id } : { template: name }),
    policy: { egress: wanted.egress },
    timeout:
      body.timeout === undefined ? Math.min(USUAL_TIMEOUT, caller.tenant.ceiling.limits.timeout) : body.timeout * 1000,
    metadata: body.metadata ?? undefined,
    // These are given to each command, not to the sandbox, so that one from a pool can serve.
    data: {
      envVars: { ...(snapshot?.data.envVars as object | undefined), ...envVars },
      e2b: { ...wanted.settings, maskRequestHost: network?.maskRequestHost, httpsPorts: network?.httpsPorts },
    },
    onTimeout: body.autoPause ? "pause" : "kill",
    keepMemory: body.autoPauseMemory ?? true,
    autoResume: body.autoResume?.enabled ?? false,
    disposable: true,
  });
}
