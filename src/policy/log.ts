import * as z from "zod/mini";
import { serviceUrl } from "./credentials/minters.ts";
import { absoluteSource, type SecretSource, secretSchema } from "./credentials/secret.ts";
import { duration, key } from "./fields.ts";

const NO_PERIOD = "expected a duration\nWrite it with its unit, such as 90d, or write forever.";

const retain = duration(NO_PERIOD, "forever").check(z.refine((value) => value >= 1000, "must be at least 1s"));

const ca = key("A PEM file added to the host's trust store for this address.", z.string().check(z.minLength(1)));
const header = z
  .string()
  .check(z.regex(/^(?!(?:host|content-.*)$)[\w-]+$/i, "expected a header such as Authorization"));

const otlp = z.strictObject({
  url: serviceUrl,
  headers: key(
    "Where each header's whole value comes from: env:NAME, file:PATH or a command.",
    z.record(header, secretSchema),
  ),
  ca,
});
const webhook = z.strictObject({ url: serviceUrl, secret: secretSchema, ca });

const fields = z.strictObject({
  retain: key("How long after its end a run's log is kept. Default: forever.", retain),
  otlp: key("An OTLP/HTTP collector that gets each event as a span.", otlp),
  webhook: key("An address that gets the events, signed with the secret.", webhook),
});

/** The value of a policy's `log` key. */
export const logSchema = z.prefault(fields, {});
export type LogInput = z.input<typeof fields>;
export type LogPolicy = z.output<typeof logSchema>;

/** Where events are exported to. */
export type Destination = ({ kind: "otlp" } & z.output<typeof otlp>) | ({ kind: "webhook" } & z.output<typeof webhook>);

export function destinationsOf({ otlp, webhook }: LogPolicy): Destination[] {
  return [
    ...(otlp ? [{ kind: "otlp" as const, ...otlp }] : []),
    ...(webhook ? [{ kind: "webhook" as const, ...webhook }] : []),
  ];
}

/** The same, with each host path in it replaced. */
export function mapLogPaths(policy: LogPolicy, map: (path: string) => string): LogPolicy {
  const { otlp, webhook } = policy;
  const headers = Object.entries(otlp?.headers ?? {}).map(([name, source]) => [name, absoluteSource(source, map)]);
  return {
    ...policy,
    ...(otlp && { otlp: { ...otlp, headers: Object.fromEntries(headers), ca: otlp.ca && map(otlp.ca) } }),
    ...(webhook && {
      webhook: { ...webhook, secret: absoluteSource(webhook.secret, map), ca: webhook.ca && map(webhook.ca) },
    }),
  };
}

export function logSecrets({ otlp, webhook }: LogPolicy): SecretSource[] {
  return [...Object.values(otlp?.headers ?? {}), ...(webhook ? [webhook.secret] : [])];
}
