import * as z from "zod/mini";

const fields = z.strictObject({});

/** The value of a policy's `log` key. */
export const logSchema = z.prefault(fields, {});
export type LogInput = z.input<typeof fields>;
export type LogPolicy = z.output<typeof logSchema>;

/** The same, with each host path in it replaced. */
export function mapLogPaths(policy: LogPolicy, _map: (path: string) => string): LogPolicy {
  return policy;
}
