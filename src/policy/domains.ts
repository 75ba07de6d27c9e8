import * as z from "zod/mini";

const fields = z.strictObject({});

/** The value of a policy's `domains` key. */
export const domainsSchema = z.prefault(fields, {});
export type DomainsInput = z.input<typeof fields>;
export type DomainsPolicy = z.output<typeof domainsSchema>;
