import * as z from "zod/mini";
import { absoluteSource, durationSchema, secretSchema } from "./credentials/secret.ts";
import { hostMatches } from "./egress/host.ts";
import type { HostRule } from "./egress/index.ts";
import { described } from "./fields.ts";

const DAY = 86_400_000;
const LOOPBACK = /^(localhost|127(\.\d+){3}|::1)$/;

const hostOf = (url: URL) => url.hostname.replace(/^\[|\]$|\.$/g, "");

function isPrivateWay(text: string): boolean {
  if (!URL.canParse(text)) return false;
  const url = new URL(text);
  const isSafe = url.protocol === "https:" || (url.protocol === "http:" && LOOPBACK.test(hostOf(url)));
  return isSafe && !url.username && !url.password;
}

const timeout = durationSchema.check(z.refine((value) => value > 0 && value <= DAY, "must be from 1ms to 24h"));
const count = (most: number, usual: number) => z.prefault(z.int().check(z.gte(1), z.lte(most)), usual);
const NO_URL = "expected an https:// address with no login in it\nPlain http:// is for this machine's loopback only.";

const webhook = z.strictObject({
  url: z.string().check(z.refine(isPrivateWay, NO_URL)),
  secret: described("Where its whsec_ secret is read: env:NAME, file:PATH or { command }.", z.clone(secretSchema)),
  ca: described("A file of certificates to trust for it, beside the host's.", z.optional(z.string())),
});

const fields = z.strictObject({
  timeout: described("With no answer by then, the action is denied. Default: 5m.", z.prefault(timeout, "5m")),
  perMinute: described("How often a run may ask within a minute. Default: 30.", count(10_000, 30)),
  maxHeld: described("How many of a run's actions may wait at once. Default: 20.", count(1000, 20)),
  webhook: described("Hears of each held action, and may answer it.", z.optional(webhook)),
  hook: described("An agent CLI inside the sandbox may put its tool calls to this policy.", z.optional(z.boolean())),
});

/** The value of a policy's `approvals` key. */
export const approvalsSchema = z.prefault(fields, {});
export type ApprovalsInput = z.input<typeof fields>;
export type ApprovalsPolicy = z.output<typeof approvalsSchema>;

/** The same, with each host path in it replaced. */
export function mapApprovalsPaths(policy: ApprovalsPolicy, map: (path: string) => string): ApprovalsPolicy {
  if (!policy.webhook) return policy;
  const { url, secret, ca } = policy.webhook;
  return { ...policy, webhook: { url, secret: absoluteSource(secret, map), ca: ca && map(ca) } };
}

/**
 * Deny rules that keep a workload from the webhook, by its own name and by any that is pinned to its address. It could
 * not sign an answer, but it might press the receiver's own button.
 */
export function webhookDenials({ webhook }: ApprovalsPolicy, pins: Record<string, string>): HostRule[] {
  if (!webhook) return [];
  const url = new URL(webhook.url);
  const host = hostOf(url);
  const port = Number(url.port) || (url.protocol === "https:" ? 443 : 80);
  const place = (address = "") => (LOOPBACK.test(address) || /^(0\.0\.0\.0|::)$/.test(address) ? "here" : address);
  const pinned = Object.hasOwn(pins, host) ? [host] : Object.keys(pins).filter((name) => hostMatches(name, host));
  const own = [place(host), ...pinned.map((name) => place(pins[name]))];
  const aliases = Object.keys(pins).filter((name) => own.includes(place(pins[name])));
  const isName = !LOOPBACK.test(host) && !/^[\d.]+$|:/.test(host);
  return [...new Set([...(isName ? [host] : []), ...aliases])].map((name) => ({ host: name, port }));
}
