import * as z from "zod/mini";

const fields = z.strictObject({});

/** The value of a policy's `authorization` key. */
export const authorizationSchema = z.prefault(fields, {});
export type AuthorizationInput = z.input<typeof fields>;
export type AuthorizationPolicy = z.output<typeof authorizationSchema>;

/** The same, with each host path in it replaced. */
export function mapAuthorizationPaths(
  policy: AuthorizationPolicy,
  _map: (path: string) => string,
): AuthorizationPolicy {
  return policy;
}
