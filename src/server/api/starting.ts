/** Policies, new sandboxes, snapshots and forks. */

import type * as z from "zod/mini";
import { type Framed, framesOf, malformed, Wire } from "../../client/wire/frames.ts";
import { creation } from "../../client/wire/schemas.ts";
import { receiveTree, TooLarge } from "../../client/wire/tree.ts";
import type { Origin } from "../../evidence/cause.ts";
import { formatRule } from "../../policy/egress/index.ts";
import { hold, PER_STREAM, type Source } from "../allowance.ts";
import { DEFAULT_INSIDE, parseAsk } from "../ceiling/index.ts";
import { ServerError } from "../errors.ts";
import { checkTimeout } from "../fleet/births.ts";
import { plan, policyOf } from "../fleet/launcher.ts";
import type { Entered, HostedSnapshot } from "../fleet/types.ts";
import { bodyPieces, parseJson } from "../http/body.ts";
import { type Handlers, requireUnended, type Scope } from "./call.ts";
import { awaitOwner } from "./sessions.ts";
import { requireDisposal } from "./work.ts";

type Creation = z.output<typeof creation>;

async function grantOf({ caller: { tenant }, templates }: Scope, { policy, template = "base" }: Creation) {
  const planned = plan(tenant, await templates.find(tenant, template), parseAsk(policy));
  const { profile, isolation, image, limits, egress, credentials } = policyOf(planned, "unused");
  return {
    ...{ tenant: tenant.name, profile, isolation, image, credentials: Object.keys(credentials) },
    limits: { ...limits, timeout: checkTimeout(tenant, planned.timeout) },
    ...{ allow: egress.allow.map(formatRule), ask: egress.ask.map(formatRule), deny: egress.deny.map(formatRule) },
  };
}

function handOver(scope: Scope, entered: Entered, attended?: boolean) {
  if (attended) awaitOwner(scope, entered);
  const { id, isolation, emulated, workspace, capabilities } = entered.box;
  return { id, sandbox: entered.hosted.id, isolation, emulated, workspace, capabilities };
}

async function start(scope: Scope, request: Creation, fill?: (directory: string) => Promise<void>) {
  const { attended, interactive, trigger, traceparent, ...rest } = request;
  if (rest.continue !== undefined && rest.from === undefined) {
    const run = await scope.fleet.findRun(scope.caller, rest.continue);
    // The new run takes the work over, and could then delete it.
    await requireDisposal({ ...scope, run });
    rest.continue = run.id;
  }
  const timeout = interactive && parseAsk(rest.policy).limits?.timeout === undefined ? Infinity : undefined;
  const options = { trigger, traceparent } as Origin;
  return handOver(scope, await scope.fleet.create(scope.caller, { ...rest, timeout, options, fill }), attended);
}

async function receive(frames: AsyncIterable<Framed>, directory: string, limit: number, memory: Source): Promise<void> {
  await receiveTree(frames, directory, limit, ({ kind, path }) => {
    // Every directory's path is remembered.
    if (kind === "directory") hold(memory, 64 + 2 * path.length);
    if (!["directory", "file", "symlink"].includes(kind)) throw malformed(`a workspace has no ${kind} entry`);
  }).catch((error) => {
    throw error instanceof TooLarge ? new ServerError(413, error.message, { kind: "workspace" }) : error;
  });
}

async function startWithFiles(scope: Scope) {
  const { memory } = scope.caller;
  hold(memory, PER_STREAM);
  const frames = framesOf(bodyPieces(scope.c, Infinity), 1 << 20);
  const { value: first } = await frames.next();
  if (first?.type !== Wire.request) throw malformed("it does not begin with the request");
  const request = parseJson(scope.c, creation, first.payload);
  if (request.from !== undefined || request.continue !== undefined) {
    throw new ServerError(400, "a snapshot or an earlier run brings its own files, so send JSON alone");
  }
  const limit = Math.min((await grantOf(scope, request)).limits.disk, scope.caller.tenant.quotas.storage);
  return start(scope, request, (directory) => receive(frames, directory, limit, memory));
}

function shownSnapshot({ ask, stored, created, expires, ...snapshot }: HostedSnapshot) {
  const times = { created: new Date(created).toISOString(), expires: new Date(expires).toISOString() };
  return { ...snapshot, ...times, workspace: ask.workspace?.path ?? DEFAULT_INSIDE, size: stored };
}

type Names = "ceiling" | "check" | "create" | "fork" | "snapshot" | "snapshots" | "removeSnapshot";

export const starting: Handlers<Names> = {
  async ceiling(scope) {
    const { tenant, role } = scope.caller;
    const { limits, images, settings, input } = tenant.ceiling;
    return {
      ...(await grantOf(scope, {})),
      ...{ limits: { ...limits, timeout: checkTimeout(tenant, Infinity) }, images, role },
      allow: (settings.egress?.allow ?? []).map(formatRule),
      credentials: Object.keys(input.credentials ?? {}),
    };
  },
  check: (call) => grantOf(call, call.input),
  create: (call) => (call.input ? start(call, call.input) : startWithFiles(call)),
  async fork(call) {
    const { fleet, caller, run, input } = call;
    const results = await fleet.snapshots.fork(caller, requireUnended(run).id, input);
    const forks = results.filter((result): result is Entered => !(result instanceof ServerError));
    const failure = results.find((result) => result instanceof ServerError);
    if (!failure) return forks.map((fork) => handOver(call, fork, input.attended));
    await Promise.allSettled(forks.map(({ hosted }) => fleet.end(caller, hosted.id, { discard: true })));
    throw failure;
  },
  snapshot: async ({ fleet, caller, run, input: { expires = "1d", filesOnly } }) =>
    shownSnapshot(await fleet.snapshots.take(caller, requireUnended(run).id, { expires, filesOnly })),
  snapshots: async ({ fleet, caller }) => (await fleet.snapshots.list(caller)).map(shownSnapshot).reverse(),
  removeSnapshot: ({ fleet, caller, c }) => fleet.snapshots.remove(caller, `${c.req.param("snapshot")}`),
};
