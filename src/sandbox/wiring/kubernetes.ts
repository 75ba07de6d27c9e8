/** Wires a pod to the run's gateway and workspace. docs/kubernetes.md describes the whole. */
import { dirname, resolve } from "node:path";
import { RESOLVER_ADDRESS } from "../../egress/dns.ts";
import type { Gateway } from "../../egress/index.ts";
import { CofferdamError } from "../../errors.ts";
import type { Backend, MachineSpec } from "../../isolation/backend.ts";
import type { EgressRule } from "../../policy/egress/index.ts";
import {
  type KubernetesInput,
  type KubernetesSettings,
  kubernetesSettings,
  requireFitForPod,
} from "../../policy/kubernetes.ts";
import { expandPath } from "../../policy/layer.ts";
import type { Policy } from "../../policy/types.ts";
import type { Workspace } from "../../state/workspace/index.ts";
import type { SandboxOptions } from "../types.ts";
import { RemoteWorkspace } from "./remote-workspace.ts";

/** Made-up addresses are not routed in a cluster, but a pod's whole loopback is its own. native/pod/relay.c has the same. */
const LOOPBACK_NETWORK = "127.19";

interface Parts {
  id: string;
  gateway: Gateway;
  workspace: Workspace;
}

/** A backend whose machine has none of the host's files or namespaces, and so needs the layers themselves. */
export interface RemoteBackend extends Omit<Backend, "start"> {
  /** Files with the cluster's credentials, which the sandbox must not see. */
  hostPaths: string[];
  /** They choose the runtime and the kubeconfig, which can name a program, so `apply` holds a change to them back. */
  settingsFiles: string[];
  start(spec: MachineSpec, parts: Parts): ReturnType<Backend["start"]>;
}

const portsOf = (rule: EgressRule) => ("port" in rule && rule.port ? [rule.port] : []);
const registryPorts = ({ registries }: Gateway) =>
  registries.flatMap(({ endpoints }) => endpoints.map(({ port }) => port));

async function start(spec: MachineSpec, { id, gateway, workspace }: Parts, settings: KubernetesSettings) {
  const { allow, ask } = spec.policy.egress;
  const ports = [53, 80, 443, ...[...allow, ...ask].flatMap(portsOf), ...registryPorts(gateway)];
  const taken = spec.policy.publish.find(({ sandbox }) => ports.includes(sandbox));
  if (taken) {
    throw new CofferdamError(
      "isolation",
      `port ${taken.sandbox} cannot be published, since in a pod it leads to the gateway`,
      {
        fix: "Let the program listen on a port other than 53, 80, 443 and those of the egress rules.",
      },
    );
  }
  gateway.names.network = LOOPBACK_NETWORK;
  const files = new RemoteWorkspace(spec.overlays, spec.limits.disk, workspace.notes);
  const { startPod } = await import("../../isolation/kubernetes/index.ts");
  const machine = await startPod(spec, {
    ...{ run: id, settings, ports },
    accept: (socket, { address, port }) =>
      gateway.accept(socket, { address: address === "127.0.0.1" ? RESOLVER_ADDRESS : address, port }),
    resolve: (query) => gateway.resolve(query),
    furnish: (session, loose) => files.send(session, loose),
    collect: () => files.collect(),
  });
  try {
    await files.serve(dirname(spec.overlays[0]?.upper ?? ""));
  } catch (error) {
    machine.stop();
    throw error;
  }
  const admit = async (rule: EgressRule) => void (await Promise.all(portsOf(rule).map(machine.listen)));
  return { ...machine, admit };
}

/** @throws CofferdamError for whatever a pod cannot enforce, before anything is made. */
export function kubernetesBackend(
  given: KubernetesInput | string,
  policy: Policy,
  options: SandboxOptions,
): RemoteBackend {
  const settings = kubernetesSettings(given);
  requireFitForPod(policy, settings);
  if (options.from !== undefined) {
    throw new CofferdamError("snapshot", "a sandbox on Kubernetes cannot start from a snapshot", {
      fix: "To take over an ended run's work, use --continue.",
    });
  }
  return {
    tier: policy.isolation,
    capabilities: {
      sharesKernel: policy.isolation === "container",
      logs: ["dns", "egress", "credential", "limit"],
      programs: "linux",
      images: true,
      snapshots: "none",
      placement: "kubernetes",
    },
    hostPaths:
      (settings.kubeconfig
        ? [settings.kubeconfig]
        : process.env.KUBECONFIG?.split(":")
            .filter(Boolean)
            .map((path) => resolve(path))) ?? [],
    settingsFiles: typeof given === "string" ? [expandPath(given, process.cwd())] : [],
    start: (spec, parts) => start(spec, parts, settings),
  };
}
