import * as z from "zod/mini";
import { DURATION_PATTERN, parseDuration } from "./units.ts";

const DAY = 86_400_000;
const NO_DURATION = "expected a duration\nWrite it with its unit, such as 30s or 10m.";

function described<Schema extends z.ZodMiniType>(description: string, schema: Schema): Schema {
  z.globalRegistry.add(schema, { description });
  return schema;
}

const timeout = z
  .pipe(
    z.string(NO_DURATION).check(z.regex(DURATION_PATTERN, NO_DURATION)),
    z.transform((text) => parseDuration(text) ?? 0),
  )
  .check(z.refine((value) => value > 0 && value <= DAY, "must be from 1ms to 24h"));
const count = (most: number, usual: number) => z.prefault(z.int().check(z.gte(1), z.lte(most)), usual);

const fields = z.strictObject({
  timeout: described("With no answer by then, the action is denied. Default: 5m.", z.prefault(timeout, "5m")),
  perMinute: described("How often a run may ask within a minute. Default: 30.", count(10_000, 30)),
  maxHeld: described("How many of a run's actions may wait at once. Default: 20.", count(1000, 20)),
});

/** The value of a policy's `approvals` key. */
export const approvalsSchema = z.prefault(fields, {});
export type ApprovalsInput = z.input<typeof fields>;
export type ApprovalsPolicy = z.output<typeof approvalsSchema>;

/** The same, with each host path in it replaced. */
export function mapApprovalsPaths(policy: ApprovalsPolicy, _map: (path: string) => string): ApprovalsPolicy {
  return policy;
}
