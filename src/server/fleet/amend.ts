/** Changes a running sandbox's egress. With `resume`, it may become a new run for that. */
import { namesHost } from "../../policy/egress/decide.ts";
import { formatRule } from "../../policy/egress/index.ts";
import type { Ask } from "../ceiling/index.ts";
import { ServerError } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import { checkSize } from "./births.ts";
import { plan, policyOf } from "./launcher.ts";
import type { Lives } from "./lives.ts";
import type { Hosted } from "./types.ts";

const same = (one: unknown, other: unknown) => JSON.stringify(one) === JSON.stringify(other);

export async function amend(
  lives: Lives,
  { tenant }: Caller,
  hosted: Hosted,
  ask: Ask,
  resume?: (paused: Hosted, timeout: number) => Promise<Hosted>,
): Promise<Hosted> {
  const template = await lives.templates.find(tenant, hosted.template);
  const egressOf = (asked: Ask) => policyOf(plan(tenant, template, asked), hosted.id).egress;
  const [{ allow: had, ...before }, { allow: wanted, ...after }] = [egressOf(hosted.ask), egressOf(ask)];
  checkSize({ ...hosted, ask });
  const added = wanted.filter((rule) => !had.some((other) => same(rule, other)));
  const onlyAdds = same(before, after) && had.every((rule) => wanted.some((other) => same(rule, other)));
  const box = lives.held.get(hosted.id)?.box;
  // A run gets a registry's settings only at its start, and `allow` says so.
  if (box && onlyAdds && (!resume || added.every(namesHost))) {
    for (const rule of added) await box.allow(formatRule(rule));
    return lives.records.save({ ...hosted, ask });
  }
  if (!resume) throw new ServerError(409, "the running sandbox cannot take that rule", { kind: "policy" });
  const paused = await lives.pause(tenant, hosted, { parked: true });
  await lives.letGo(hosted.id);
  return resume(await lives.records.save({ ...paused, ask, owner: null }), Math.max(1, hosted.deadline - Date.now()));
}
