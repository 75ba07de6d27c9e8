/** The shape of a policy. policy.schema.json is generated from it, descriptions included. */

import * as z from "zod/mini";
import { approvalsSchema } from "./approvals.ts";
import { authorizationSchema } from "./authorization/index.ts";
import { credentialsSchema } from "./credentials/index.ts";
import { domainsSchema } from "./domains.ts";
import { egressSchema } from "./egress/index.ts";
import { duration, key, NAME, NO_NAME } from "./fields.ts";
import { logSchema } from "./log.ts";
import { mcpSchema } from "./mcp.ts";
import { PRESET_NAMES } from "./presets.ts";
import { PROFILE_NAMES, PROFILES } from "./profiles.ts";
import { tripwiresSchema } from "./tripwires.ts";
import { formatDuration, formatSize, parseSize, SIZE_PATTERN } from "./units.ts";

const MIB = 1024 ** 2;
/** Node's timers fire at once when set beyond about 24.8 days. */
const LONGEST_TIMEOUT = 24 * 86_400_000;

function matching(pattern: RegExp, error: string) {
  return z.string().check(z.regex(pattern, { error, abort: true }));
}

function size(least: number) {
  const error = "expected a size\nWrite it with its unit, such as 512MiB or 2GiB.";
  const bytes = z.pipe(
    z.union([matching(SIZE_PATTERN, error), z.number()], { error }),
    z.transform((value) => (typeof value === "number" ? Math.round(value) : (parseSize(value) ?? 0))),
  );
  return bytes.check(
    z.refine((value) => value >= least, `must be at least ${formatSize(least)}\nA bare number is bytes: write 512MiB.`),
    z.refine((value) => value <= 1024 ** 5, "must be at most 1024TiB"),
  );
}

const NO_DURATION = "expected a duration\nWrite it with its unit, such as 30s, 10m or 1h30m, or write none.";
const timeout = duration(NO_DURATION, "none").check(
  z.refine(
    (value) => value === Infinity || (value > 0 && value <= LONGEST_TIMEOUT),
    `must be from 1ms to ${formatDuration(LONGEST_TIMEOUT)}\nFor no limit, write none.`,
  ),
);

const name = matching(NAME, NO_NAME);
const path = matching(/^[^\0\n]{1,4095}$/, "expected a path");
const reveal = key("Likely secrets that stay visible, relative to the directory.", z.array(path));

const mount = z.union([path, z.strictObject({ path, target: z.optional(path), reveal })], {
  error: "expected PATH, PATH:TARGET or { path, target }",
});

const NO_PORTS = "expected PORT or HOST_PORT:SANDBOX_PORT\nPorts are published on the host's loopback only.";
const ports = z
  .pipe(
    z.union([z.int(), matching(/^\d+(:\d+)?$/, NO_PORTS)], { error: NO_PORTS }),
    z.transform((value) => {
      const [host = 0, sandbox = host] = String(value).split(":").map(Number);
      return { host, sandbox };
    }),
  )
  .check(
    z.refine(
      ({ host, sandbox }) => sandbox > 0 && Math.max(host, sandbox) <= 65_535,
      "ports run from 1 to 65535\nFor any free port of the host, write 0:PORT.",
    ),
  );

const variable = matching(/^[A-Za-z_]\w*$/, "is no variable's name\nUse letters, digits and underscores.");
/** The kernel passes at most 128 KiB in one variable. */
const value = z.union([matching(/^[^\0]{0,100000}$/, "holds a NUL or is too long"), z.number(), z.boolean()], {
  error: 'expected text\nWrite "" for an empty value. To pass the host\'s value, use --env NAME.',
});

export const policySchema = z.strictObject({
  $schema: z.optional(z.string()),
  version: key("The format's version.", z.literal(1, "this release reads version 1\nWrite version: 1, unquoted.")),
  profile: key("Whose code runs, which sets the weakest isolation. Default: generated.", z.enum(PROFILE_NAMES)),
  isolation: key("A tier at or above the profile's floor.", z.enum(PROFILES.trusted.tiers)),
  image: key("An OCI image as the root filesystem.", matching(/^\S+$/, "expected an image, such as debian:12")),
  root: key("Inside an image, the workload is root. It is never the host's root.", z.boolean()),
  emulation: key("Lets the multi-tenant and research profiles accept an emulated microVM.", z.boolean()),
  preset: key("Adds the hosts, credential, environment and home of an agent CLI.", z.enum(PRESET_NAMES)),
  tenant: key("Whom the run is for.", name),
  agent: key("The name by which runs are listed, killed and revoked.", name),
  task: key("What the run is doing.", matching(/^[^\0\r\n]{1,200}$/, "expected one line of up to 200 characters")),
  workspace: key(
    "The directory that the workload gets a private copy of. Default: the current one.",
    z.strictObject(
      {
        path: z.optional(path),
        reveal,
        outsideHistory: key("Lets git read a repository above the workspace, and borrowed objects.", z.boolean()),
      },
      {
        error: (issue) => (issue.code === "invalid_type" ? "expected keys\nWrite it as { path: DIR }." : undefined),
      },
    ),
  ),
  mounts: key("Further host paths, read-only.", z.array(mount)),
  home: key("The name of a home directory that persists for this project.", name),
  env: key("Variables that the workload can read. Secrets belong under credentials.", z.record(variable, value)),
  publish: key("Ports to reach from the host's loopback: PORT or HOST_PORT:SANDBOX_PORT.", z.array(ports)),
  egress: key("Where the workload may connect. Default: nowhere.", egressSchema),
  credentials: key("Secrets that the gateway attaches, by the variable that holds the placeholder.", credentialsSchema),
  authorization: key("Which actions are allowed, denied or held for a person.", authorizationSchema),
  domains: key("Credentials and hosts that must not meet in one run.", domainsSchema),
  approvals: key("How a held action is put to a person.", approvalsSchema),
  mcp: key("Remote MCP servers, whose tool calls the gateway reads.", mcpSchema),
  tripwires: key("Decoys, and rules on events that alert, freeze or kill.", tripwiresSchema),
  log: key("Where events are exported to, and how long they are kept.", logSchema),
  limits: key(
    "What the sandbox may use.",
    z.strictObject({
      memory: key("Default: half of the machine's.", size(16 * MIB)),
      cpus: key("Processors' worth of time. Default: no limit.", z.number().check(z.gte(0.01), z.lte(4096))),
      pids: key("Processes and threads. Default: 4096.", z.int().check(z.gte(4), z.lte(4_000_000))),
      disk: key("What the sandbox may write. Default: 10GiB.", size(MIB)),
      timeout: key("A duration, or none. Default: 1h, but none on a terminal.", timeout),
    }),
  ),
});

/** One source's settings, checked, before defaults. */
export type Settings = z.output<typeof policySchema>;
