/** The operator's settings for running sandboxes on a cluster. They are no part of a policy, so no client can set them. */
import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { dirname, isAbsolute, normalize } from "node:path";
import * as z from "zod/mini";
import { CofferdamError, errnoOf, messageOf } from "../errors.ts";
import { expandPath } from "./layer.ts";
import { formatKeyPath, type Locator, parseWith } from "./problems.ts";
import { PROFILES } from "./profiles.ts";
import type { Policy } from "./types.ts";
import { parseDuration } from "./units.ts";
import { parsePolicyText } from "./yaml.ts";

const matching = (pattern: RegExp, message: string) => z.string().check(z.regex(pattern, message));
const name = matching(
  /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/,
  "is no Kubernetes name\nUse lower-case letters, digits, dots and dashes.",
);
const image = matching(/^\S+$/, "is no image\nWrite it as a pod would, such as registry.example.test/tools:1.");
const port = z._default(z.int().check(z.gte(0), z.lte(65_535)), 0);
const labels = z.record(z.string(), z.string());
const quantity = z.union([z.string(), z.number()]);
const duration = z
  .pipe(
    z.string(),
    z.transform((text) => parseDuration(text) ?? 0),
  )
  .check(z.refine((value) => value >= 1000 && value <= 24 * 86_400_000, "expected a duration from 1s to 24d"));
const isDirectory = (path: string) => isAbsolute(path) && normalize(path) === path && !path.endsWith("/");

const schema = z.strictObject({
  version: z.optional(z.literal(1)),
  /** By default as for kubectl, or the pod's own service account. */
  kubeconfig: z.optional(z.string()),
  context: z.optional(z.string()),
  /** An image that holds this release's helper as `/cofferdam-helper`. */
  helperImage: image,
  /** The workload's image, where the policy names none. */
  image: z.optional(image),
  /** Names of secrets in each tenant's namespace. The kubelet uses them, and the pod never sees them. */
  imagePullSecrets: z._default(z.array(name), []),
  /** A tenant's namespace is this, a dash and its name. */
  namespacePrefix: z._default(
    matching(
      /^[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?$/,
      "is no prefix\nUse up to 30 lower-case letters, digits and dashes.",
    ),
    "cofferdam",
  ),
  /** The RuntimeClass of each tier. */
  runtimeClasses: z.prefault(
    z.strictObject({
      container: z.optional(name),
      gvisor: z._default(name, "gvisor"),
      microvm: z._default(name, "kata"),
    }),
    {},
  ),
  /** Where pods reach this process. */
  gateway: z.prefault(
    z.strictObject({
      /** By default, the address from which it reaches the API server. */
      address: z.optional(
        z.string().check(z.refine((text) => isIP(text) > 0, "is no IP address\nA NetworkPolicy cannot hold a name.")),
      ),
      port,
      canaryPort: port,
      /** Where this process is a pod itself, which some network plugins do not match by address. */
      pods: z.optional(z.strictObject({ namespace: name, labels })),
    }),
    {},
  ),
  /** Each tenant's ResourceQuota, laid over `{ pods: 100 }`. */
  quota: z._default(z.record(z.string(), quantity), {}),
  /** What the scheduler reserves for a workload, where its limits are not lower. */
  requests: z.prefault(
    z.strictObject({
      cpus: z._default(z.number().check(z.gte(0.001)), 0.05),
      memoryMiB: z._default(z.int().check(z.gte(1)), 128),
    }),
    {},
  ),
  nodeSelector: z.optional(labels),
  /** Further directories that every workload may write. A workspace below one needs no pod made for it. */
  writable: z._default(z.array(z.string().check(z.refine(isDirectory, "is no absolute directory"))), []),
  /** How many pods wait for each kind of sandbox that this process has started. */
  warm: z._default(z.int().check(z.gte(0), z.lte(1000)), 0),
  /** By default, the agent-sandbox controller is used where its resources are served. */
  agentSandbox: z.optional(z.boolean()),
  /** How long a pod may take to be scheduled, pulled and started. */
  startTimeout: z.prefault(duration, "2m"),
  /** A pod's deadline, unless its policy's timeout is longer. A server can extend a run, and Kubernetes no deadline. */
  lifetime: z.prefault(duration, "24h"),
});

/** How sandboxes are run on a cluster. docs/kubernetes.md describes each key. */
export type KubernetesInput = z.input<typeof schema>;
export type KubernetesSettings = z.output<typeof schema>;

/** Checks settings that are part of another file. Gives them with their paths made absolute. */
export function embeddedKubernetes(given: unknown, base: string, locate: Locator): KubernetesInput | string {
  if (typeof given !== "string")
    return { ...(given as KubernetesInput), kubeconfig: parse(given, base, locate).kubeconfig };
  kubernetesSettings(expandPath(given, base));
  return expandPath(given, base);
}

function parse(input: unknown, base: string, locate: Locator): KubernetesSettings {
  const settings = parseWith(schema, input, locate);
  return { ...settings, kubeconfig: settings.kubeconfig && expandPath(settings.kubeconfig, base) };
}

/** Takes the settings, or the path of a YAML or JSON file of them. */
export function kubernetesSettings(given: KubernetesInput | string): KubernetesSettings {
  if (typeof given !== "string") return parse(given, process.cwd(), (path) => formatKeyPath(["kubernetes", ...path]));
  const path = expandPath(given, process.cwd());
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
  } catch (cause) {
    throw new CofferdamError(
      "policy",
      `cannot read the Kubernetes settings in ${path}: ${errnoOf(cause) ?? messageOf(cause)}`,
      {
        fix: "Name a YAML or JSON file in UTF-8, or unset COFFERDAM_KUBERNETES to run on this machine.",
        cause,
      },
    );
  }
  const { input, locate } = parsePolicyText(text, path);
  return parse(input, dirname(path), locate);
}

/** What a restricted pod cannot give, each with what to do instead. */
function* beyondAPod(policy: Policy, settings: KubernetesSettings): Generator<[string, string]> {
  const { isolation, profile, tripwires } = policy;
  if (isolation === "wasm") yield ["the wasm tier", "Choose container, gvisor or microvm."];
  if (PROFILES[profile].sealed) yield [`the ${profile} profile, whose VM has no network device`, "Use multi-tenant."];
  if (!policy.image && !settings.image)
    yield ["the host's system directories", "Name an image, in the policy or in the Kubernetes settings."];
  if (policy.root) yield ["root", "Install what it needs in the image."];
  if (policy.mounts.length > 0) yield ["read-only mounts", "Put those files in the image or the workspace."];
  if (policy.home) yield ["a home that persists", "Leave out home, and any preset that sets it."];
  if (tripwires.decoys && tripwires.decoys.read !== "alert")
    yield ["a tripwire on reading a decoy", "Leave out tripwires.decoys.read."];
  for (const { when } of tripwires.rules) {
    if (when.type === "syscall" || when.type === "file")
      yield [`a tripwire on ${when.type} events`, "Remove that rule."];
  }
}

export function requireFitForPod(policy: Policy, settings: KubernetesSettings): void {
  const [first] = beyondAPod(policy, settings);
  if (first)
    throw new CofferdamError("isolation", `a sandbox on Kubernetes cannot have ${first[0]}`, { fix: first[1] });
}
