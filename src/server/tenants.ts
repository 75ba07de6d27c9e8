/** Tenants, as the configuration declares them. */
import { totalmem } from "node:os";
import { dirname } from "node:path";
import * as z from "zod/mini";
import { durationSchema } from "../policy/credentials/secret.ts";
import { parsed } from "../policy/fields.ts";
import { expandPath, toLayer } from "../policy/layer.ts";
import { type Locator, policyError } from "../policy/problems.ts";
import { PROFILES } from "../policy/profiles.ts";
import { readPolicyText } from "../policy/source.ts";
import type { PolicyInput } from "../policy/types.ts";
import { parseSize, SIZE_PATTERN } from "../policy/units.ts";
import { parsePolicyText } from "../policy/yaml.ts";
import type { Ceiling } from "./ceiling/index.ts";

export const DEFAULT_TENANT = "default";
const [MIB, GIB, DAY] = [1024 ** 2, 1024 ** 3, 86_400_000];

/** Each would be shared by all of a tenant's sandboxes, or is the server's to set. */
const NOT_IN_A_CEILING = {
  workspace: "Every hosted sandbox gets a private one. For data to read, use mounts.",
  publish: "The server passes requests on to a sandbox's ports.",
  home: "A hosted sandbox keeps its files by being paused.",
  preset: "List its hosts under egress, and its key under credentials.",
  tenant: "The name is the one in the server's configuration.",
};

const count = (usual: number) => z.prefault(z.int().check(z.gte(0)), usual);
const rate = (usual: number) => z.prefault(z.number().check(z.gte(0.001)), usual);
export const sizeSchema = parsed(z.string().check(z.regex(SIZE_PATTERN, "expected a size such as 50GiB")), (text) =>
  Number(parseSize(text)),
);
const period = durationSchema.check(z.refine((value) => value > 0 && value <= 365 * DAY, "must be from 1ms to 365d"));

const tenant = z.strictObject({
  ceiling: z.prefault(z.union([z.string(), z.record(z.string(), z.unknown())]), {}),
  images: z.prefault(z.array(z.string()), []),
  quotas: z.prefault(
    z.strictObject({
      running: count(256),
      paused: count(1000),
      snapshots: count(1000),
      memory: z.optional(sizeSchema),
      storage: z.prefault(sizeSchema, "100GiB"),
    }),
    {},
  ),
  rate: z.prefault(
    z.strictObject({ requestsPerSecond: rate(1000), startsPerMinute: rate(1200), openRequests: count(4096) }),
    {},
  ),
  pools: z.prefault(z.record(z.string(), z.int().check(z.gte(0), z.lte(1000))), {}),
  idle: z.optional(period),
  keepPaused: z.prefault(period, "30d"),
  keepWork: z.optional(period),
});

const name = z
  .string()
  .check(z.regex(/^[A-Za-z0-9][\w.-]{0,62}$/, "is no valid name\nUse letters, digits and dashes."));
export const tenantsSchema = z.prefault(z.record(name, tenant), { [DEFAULT_TENANT]: {} });

export interface Tenant extends Omit<z.output<typeof tenant>, "ceiling" | "images"> {
  name: string;
  ceiling: Ceiling;
}

export const machineMemory = () => Math.min(totalmem(), process.constrainedMemory() || Infinity);

export function toCeiling(tenant: string, written: unknown, images: string[], base: string, locate: Locator): Ceiling {
  const { settings } = toLayer(written, base, locate);
  const input = written as PolicyInput;
  for (const [key, fix] of Object.entries(NOT_IN_A_CEILING)) {
    if (key in input) throw policyError(locate, { path: [key], message: "has no place in a ceiling", fix });
  }
  const { profile = "generated", isolation } = settings;
  if (isolation && !PROFILES[profile].tiers.includes(isolation)) {
    const message = `${isolation} is weaker than the "${profile}" profile allows`;
    throw policyError(locate, {
      path: ["isolation"],
      message,
      fix: `Use one of: ${PROFILES[profile].tiers.join(", ")}`,
    });
  }
  const limits = {
    memory: settings.limits?.memory ?? Math.min(4 * GIB, Math.floor(machineMemory() / 2 / MIB) * MIB),
    cpus: settings.limits?.cpus,
    pids: settings.limits?.pids ?? 4096,
    disk: settings.limits?.disk ?? 10 * GIB,
    timeout: settings.limits?.timeout ?? DAY,
  };
  return { tenant, input, settings, limits, images, base };
}

export function readCeiling(tenant: string, file: string, images: string[], base: string): Ceiling {
  const path = expandPath(file, base);
  const { input, locate } = parsePolicyText(readPolicyText(path), file);
  return toCeiling(tenant, input, images, dirname(path), locate);
}

export function readTenants(
  config: { tenants: z.output<typeof tenantsSchema>; tenantsTrustEachOther: boolean },
  base: string,
  locate: Locator,
): Map<string, Tenant> {
  const declared = Object.entries(config.tenants);
  if (declared.length === 0) throw policyError(locate, { path: ["tenants"], message: "is empty", fix: "Remove it." });
  const tenants = declared.map(([name, { ceiling: written, images, ...rest }]): Tenant => {
    const at = ["tenants", name, "ceiling"];
    const ceiling =
      typeof written === "string"
        ? readCeiling(name, written, images, base)
        : toCeiling(name, written, images, base, (path) => locate([...at, ...path]));
    const { profile = "generated" } = ceiling.input;
    if (declared.length > 1 && !config.tenantsTrustEachOther && !PROFILES[profile].hostile) {
      throw policyError(locate, {
        path: at,
        message: `with several tenants each needs the "multi-tenant" profile, and this one has "${profile}"`,
        fix: "Set profile: multi-tenant and an image. If no tenant would attack another: tenantsTrustEachOther: true",
      });
    }
    return { name, ceiling, ...rest };
  });
  return new Map(tenants.map((each) => [each.name, each]));
}
