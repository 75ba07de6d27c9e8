/** Everything that puts the server on a cluster, from its configuration. It holds no secret, and asks no cluster. */
import { dirname, resolve } from "node:path";
import { stringify } from "yaml";
import { CofferdamError } from "../../errors.ts";
import { namespaceOf } from "../../isolation/kubernetes/objects.ts";
import { type KubernetesInput, kubernetesSettings } from "../../policy/kubernetes.ts";
import { expandPath } from "../../policy/layer.ts";
import { formatKeyPath, type Locator } from "../../policy/problems.ts";
import { readPolicyText } from "../../policy/source.ts";
import { parsePolicyText } from "../../policy/yaml.ts";
import { type Config, type ConfigInput, resolveConfig } from "../config.ts";
import { accountObjects, tenantObjects } from "./access.ts";
import { type Installation, SERVER_LABELS, SETTINGS_FILE, serverObjects } from "./server.ts";

export interface Choices extends Pick<Installation, "namespace" | "image" | "replicas" | "storage" | "memory"> {
  /** The path of the server's configuration. */
  config?: string;
}

const readFile = (path: string) => parsePolicyText(readPolicyText(resolve(path)), path);
const isMap = (value: unknown): value is object => typeof value === "object" && value !== null && !Array.isArray(value);

/** In a pod, the account and the gateway's place are the pod's own. The server's image serves for any that is not named. */
function settingsInPod(written: unknown, { image, namespace }: Choices): unknown {
  if (!isMap(written)) return written;
  const gateway = { pods: { namespace, labels: SERVER_LABELS } };
  return { helperImage: image, image, ...written, kubeconfig: undefined, context: undefined, gateway };
}

function readConfig(choices: Choices): { written: ConfigInput; config: Config } {
  const none = { input: {}, locate: formatKeyPath as Locator };
  const { input, locate } = choices.config ? readFile(choices.config) : none;
  const base = dirname(resolve(choices.config ?? "."));
  const written = (input ?? {}) as ConfigInput;
  if (!isMap(written)) return { written, config: resolveConfig(written, base, locate) };
  const apart = typeof written.kubernetes === "string" ? readFile(expandPath(written.kubernetes, base)) : undefined;
  const kubernetes = settingsInPod(apart?.input ?? written.kubernetes ?? {}, choices);
  const locateEither: Locator = (path) =>
    apart && path[0] === "kubernetes" ? apart.locate(path.slice(1)) : locate(path);
  return { written, config: resolveConfig({ ...written, kubernetes }, base, locateEither) };
}

/** The same configuration as one file, listening on the pod's address. */
function configInPod(written: ConfigInput, { tenants, listen }: Config): ConfigInput {
  const tls = listen.behindProxy && !listen.tls ? undefined : { cert: "tls.crt", key: "tls.key" };
  const inlined = [...tenants].map(([name, { ceiling }]) => [
    name,
    { ...written.tenants?.[name], ceiling: ceiling.input },
  ]);
  return {
    ...{ version: 1, ...written, kubernetes: SETTINGS_FILE, tenants: Object.fromEntries(inlined) },
    listen: { ...written.listen, host: "0.0.0.0", tls },
    metrics: written.metrics && { ...written.metrics, host: "0.0.0.0" },
    replicas: written.replicas && { ...written.replicas, address: "env:POD_IP" },
  };
}

function requireCoherent({ namespace, replicas }: Choices, config: Config, prefix: string): void {
  if (replicas > 1 && !config.replicas) {
    throw new CofferdamError("policy", `${replicas} replicas would each have sandboxes and keys of their own`, {
      fix: "Give them a database to share, under replicas in the configuration.",
    });
  }
  const sharing = [...config.tenants.keys()].find((tenant) => namespaceOf(prefix, tenant) === namespace);
  if (sharing !== undefined) {
    throw new CofferdamError("policy", `the namespace ${namespace} is that of the tenant ${sharing}`, {
      fix: "Give the server another: --namespace NAME",
    });
  }
  const ports = [config.listen.port, config.metrics?.port, config.replicas?.port];
  if (ports.some((port) => port !== undefined && (port < 1024 || port > 32_767))) {
    throw new CofferdamError("policy", "in a pod, the server's own ports must be from 1024 to 32767", {
      fix: "Leave out listen.port, and set the port of the Service or the Ingress instead.",
    });
  }
}

/** In the order in which they can be applied. */
export function manifests(choices: Choices): object[] {
  const { written, config } = readConfig(choices);
  const given = config.kubernetes as KubernetesInput;
  const settings = kubernetesSettings(given);
  requireCoherent(choices, config, settings.namespacePrefix);
  const files = { "server.yaml": stringify(configInPod(written, config)), [SETTINGS_FILE]: stringify(given) };
  const installation = { ...choices, config, settings, files };
  return [
    ...accountObjects(installation),
    ...[...config.tenants.keys()].flatMap((tenant) => tenantObjects(installation, tenant)),
    ...serverObjects(installation),
  ];
}
