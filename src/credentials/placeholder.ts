import { randomBytes } from "node:crypto";

/** Prefixes that issuers publish and clients check. Only these carry over: any other start is part of the secret. */
const PUBLIC_PREFIXES = [
  /^sk-ant-[a-z]{3,5}\d\d-/,
  /^sk-(?:proj-|svcacct-|admin-|or-v1-)?/,
  /^[spr]k_(?:live|test)_/,
  /^(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|dckr_pat_)/,
  /^(?:xox[abpr]-|xapp-|hf_|gsk_|xai-|pplx-|r8_|dop_v1_|lin_api_|hv[sb]\.|SG\.)/,
  /^(?:AIza|ya29\.|1\/\/)/,
];

const JWT = /^eyJ[\w-]+\.[\w-]+\.[\w-]+$/;

/** Finds the placeholder of any run. */
export const PLACEHOLDER_MARK = /cofferdam[\da-f]{35}/;

const publicPrefixOf = (secret: string) => PUBLIC_PREFIXES.map((known) => known.exec(secret)?.[0]).find(Boolean);

/** Whether its placeholder shows its first three characters or more. */
export const startsInPublic = (secret: string): boolean => JWT.test(secret) || publicPrefixOf(secret) !== undefined;

/** A random stand-in that starts as `secret` does, where that start is public. */
export function makePlaceholder(secret = ""): string {
  if (JWT.test(secret)) return unsignedJwt();
  // Letters and digits pass any client's check, and 44 of them are whole base64, as a JWT's signature must be.
  return `${publicPrefixOf(secret) ?? ""}cofferdam${randomBytes(18).toString("hex").slice(1)}`;
}

/** A placeholder for clients that take a token apart. */
export function unsignedJwt(claims: object = {}): string {
  const parts = [
    { alg: "none", typ: "JWT" },
    { iss: "cofferdam", ...claims },
  ];
  return [...parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")), makePlaceholder()].join(".");
}
