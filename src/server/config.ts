/** The server's configuration: a YAML or JSON file, with flags over it. */
import { isIP } from "node:net";
import { availableParallelism } from "node:os";
import { dirname, resolve } from "node:path";
import { getHeapStatistics } from "node:v8";
import * as z from "zod/mini";
import { absoluteSource, durationSchema } from "../policy/credentials/secret.ts";
import { embeddedKubernetes, type KubernetesInput } from "../policy/kubernetes.ts";
import { expandPath } from "../policy/layer.ts";
import { formatKeyPath, type Locator, parseWith } from "../policy/problems.ts";
import { readPolicyText } from "../policy/source.ts";
import { parsePolicyText } from "../policy/yaml.ts";
import { templatesSchema } from "./templates.ts";
import { machineMemory, readTenants, sizeSchema, type Tenant, tenantsSchema } from "./tenants.ts";

const DEFAULT_PORT = 7420;
/** Part of what is buffered is in the heap, whose limit may be the lower. */
const usualBuffers = () => Math.floor(Math.min(machineMemory() / 4, getHeapStatistics().heap_size_limit));

const count = (usual: number) => z.prefault(z.int().check(z.gte(1)), usual);
const port = z.int().check(z.gte(0), z.lte(65_535));
const wait = (usual: string) =>
  z.prefault(durationSchema.check(z.refine((value) => value <= 3_600_000, "must be at most 1h")), usual);
/** The message never repeats the text, which may be the secret itself. */
const source = z.string().check(z.regex(/^(?:env:[A-Za-z_]\w*|file:.+)$/, "expected env:NAME or file:PATH"));
const isAddress = (text: string) => isIP(text) > 0 || /^env:[A-Za-z_]\w*$/.test(text);

const schema = z.strictObject({
  version: z.optional(z.literal(1, "this release reads version 1\nWrite version: 1, unquoted.")),
  listen: z.prefault(
    z.strictObject({
      host: z.prefault(z.string().check(z.minLength(1)), "127.0.0.1"),
      port: z.prefault(port, DEFAULT_PORT),
      tls: z.optional(z.strictObject({ cert: z.string(), key: z.string() })),
      behindProxy: z.prefault(z.boolean(), false),
      names: z.prefault(z.array(z.string()), []),
      patience: wait("20s"),
    }),
    {},
  ),
  metrics: z.optional(z.strictObject({ host: z.prefault(z.string(), "127.0.0.1"), port })),
  capacity: z.prefault(
    z.strictObject({
      sandboxes: count(1000),
      starting: count(Math.max(4, availableParallelism() * 2)),
      queue: count(1000),
      connections: count(10_000),
      buffers: z._default(sizeSchema, usualBuffers),
    }),
    {},
  ),
  drain: wait("10s"),
  kubernetes: z.optional(z.union([z.string(), z.record(z.string(), z.unknown())])),
  replicas: z.optional(
    z.strictObject({
      database: source,
      secret: source,
      address: z.optional(z.string().check(z.refine(isAddress, "expected an IP address, or env:NAME for one"))),
      port: z.prefault(port, DEFAULT_PORT + 1),
      lease: wait("30s").check(z.refine((value) => value >= 2000, "must be at least 2s")),
    }),
  ),
  tenantsTrustEachOther: z.prefault(z.boolean(), false),
  tenants: tenantsSchema,
  templates: templatesSchema,
});

/** As the file spells it. */
export type ConfigInput = z.input<typeof schema>;

export interface Config extends Omit<z.output<typeof schema>, "tenants" | "kubernetes"> {
  tenants: Map<string, Tenant>;
  kubernetes?: KubernetesInput | string;
  /** What its paths are relative to. */
  base: string;
}

export function resolveConfig(
  input: unknown = {},
  base = process.cwd(),
  locate: Locator = (path) => formatKeyPath(["configuration", ...path]),
): Config {
  const config = parseWith(schema, input, locate);
  const kubernetes = config.kubernetes
    ? embeddedKubernetes(config.kubernetes, base, (path) => locate(["kubernetes", ...path]))
    : undefined;
  const absolute = (source: string) => `${absoluteSource(source, (path) => expandPath(path, base))}`;
  const replicas = config.replicas && {
    ...config.replicas,
    database: absolute(config.replicas.database),
    secret: absolute(config.replicas.secret),
  };
  return { ...config, base, kubernetes, replicas, tenants: readTenants(config, base, locate) };
}

export function loadConfig(file: string): Config {
  const path = resolve(file);
  const { input, locate } = parsePolicyText(readPolicyText(path), file);
  return resolveConfig(input, dirname(path), locate);
}
