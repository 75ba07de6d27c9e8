/** Changes a running sandbox's egress. */
import { formatRule } from "../../policy/egress/index.ts";
import type { Ask } from "../ceiling/index.ts";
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
  resume: (paused: Hosted, timeout: number) => Promise<Hosted>,
): Promise<Hosted> {
  const template = await lives.templates.find(tenant, hosted.template);
  const egressOf = (asked: Ask) => policyOf(plan(tenant, template, asked), hosted.id, hosted.timeout).egress;
  const [{ allow: had, ...before }, { allow: wanted, ...after }] = [egressOf(hosted.ask), egressOf(ask)];
  checkSize({ ...hosted, ask });
  const added = wanted.filter((rule) => !had.some((other) => same(rule, other)));
  const onlyAdds = same(before, after) && had.every((rule) => wanted.some((other) => same(rule, other)));
  // The text of a registry's rule would leave out the ceiling's address and package lists.
  const isPlain = added.every((rule) => !("registry" in rule) || same(rule, { registry: rule.registry }));
  const box = lives.held.get(hosted.id)?.box;
  if (box && onlyAdds && isPlain) {
    for (const rule of added) await box.allow(formatRule(rule));
    return lives.records.save({ ...hosted, ask });
  }
  const paused = await lives.pause(tenant, hosted, { parked: true });
  await lives.letGo(hosted.id);
  return resume(await lives.records.save({ ...paused, ask, owner: null }), Math.max(1, hosted.deadline - Date.now()));
}
