import * as z from "zod/mini";

const fields = z.strictObject({});

/** The value of a policy's `approvals` key. */
export const approvalsSchema = z.prefault(fields, {});
export type ApprovalsInput = z.input<typeof fields>;
export type ApprovalsPolicy = z.output<typeof approvalsSchema>;

/** The same, with each host path in it replaced. */
export function mapApprovalsPaths(policy: ApprovalsPolicy, _map: (path: string) => string): ApprovalsPolicy {
  return policy;
}
