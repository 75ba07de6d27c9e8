import { ServerError } from "../errors.ts";

export function refuse(key: string, problem: string): never {
  const message = `policy.${key}: ${problem}\n  Ask for less, or have the server's operator raise the tenant's ceiling.`;
  throw new ServerError(403, message, { kind: "policy" });
}

/** What was asked for, or with nothing asked the most. */
export function atMost(
  key: string,
  asked: number | undefined,
  most: number | undefined,
  format: (n: number) => string,
) {
  if (asked === undefined || most === undefined || asked <= most) return asked ?? most;
  return refuse(key, `${format(asked)} is above the ceiling's ${format(most)}`);
}
