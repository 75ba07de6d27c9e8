/** Everything that the audited files would put in one cluster, filed so that a pod finds what concerns it. */
import type { Credential, Written } from "../../model.ts";
import { isSecret } from "../../secrets.ts";
import type { Node } from "../../syntax/tree.ts";
import { templateVariables } from "../../values.ts";
import { NetworkPolicies } from "./network.ts";
import { append, type KubernetesObject } from "./objects.ts";
import { Rbac } from "./rbac.ts";

/** Of objects with one name, as the overlays of a repository have, a pod is held against this many. */
const MOST_NAMESAKES = 16;

export class Cluster {
  readonly policies = new NetworkPolicies();
  readonly rbac = new Rbac();
  readonly #named = new Map<string, Node[]>();
  readonly #hostVolumes = new Map<string, Written[]>();
  readonly #literals = new Map<string, Credential[]>();
  readonly #defaultLimits = new Set<string>();

  add(object: KubernetesObject): void {
    const { kind, name, node } = object;
    const namespace = object.namespace || "default";
    if (kind === "NetworkPolicy") this.policies.add(object);
    else if (/^(Cluster)?Role$/.test(kind)) this.rbac.addRole(object);
    else if (/^(Cluster)?RoleBinding$/.test(kind)) this.rbac.addBinding(object);
    else if (kind === "PersistentVolume") this.#addVolume(name, node.get("spec"));
    else if (kind === "Secret" || kind === "ConfigMap") this.#addLiterals(object, `${kind}/${namespace}/${name}`);
    else if (kind === "LimitRange") {
      for (const limit of node.get("spec", "limits").items) {
        for (const resource of limit.get("default").or(limit.get("max")).entries.keys())
          this.#defaultLimits.add(`${namespace}/${resource}`);
      }
    } else if (/^(ServiceAccount|PersistentVolumeClaim|RuntimeClass|SandboxTemplate|SandboxWarmPool)$/.test(kind)) {
      append(this.#named, `${kind}/${namespace}/${name}`, node);
    }
  }

  find(kind: string, namespace: string, name: string): Node[] {
    return this.#named.get(`${kind}/${namespace || "default"}/${name}`)?.slice(0, MOST_NAMESAKES) ?? [];
  }

  limitsByDefault(namespace: string, resource: string): boolean {
    return this.#defaultLimits.has(`${namespace || "default"}/${resource}`);
  }

  /** The secrets that a Secret or ConfigMap spells out: all of them, or the one under `key`. */
  literalsIn(kind: string, namespace: string, name: string, key?: string): Credential[] {
    return (
      this.#literals
        .get(`${kind}/${namespace || "default"}/${name}${key ? `/${key}` : ""}`)
        ?.slice(0, MOST_NAMESAKES) ?? []
    );
  }

  /** The paths of a node that a claim could be bound to. */
  hostPathsFor(namespace: string, name: string, specs: Node[]): Written[] {
    const keys = specs.map((spec) => {
      const volume = spec.get("volumeName").text;
      return volume ? `name/${volume}` : `class/${spec.get("storageClassName").text}`;
    });
    return [`claim/${namespace || "default"}/${name}`, ...new Set(keys)].flatMap(
      (key) => this.#hostVolumes.get(key)?.slice(0, MOST_NAMESAKES) ?? [],
    );
  }

  #addVolume(name: string, spec: Node): void {
    const path = spec.get("hostPath", "path").or(spec.get("local", "path"));
    if (!path.exists) return;
    const claim = spec.get("claimRef");
    const offer = claim.exists
      ? `claim/${claim.get("namespace").text || "default"}/${claim.get("name").text}`
      : `class/${spec.get("storageClassName").text}`;
    for (const key of [`name/${name}`, offer]) append(this.#hostVolumes, key, path.written);
  }

  #addLiterals({ kind, name, node }: KubernetesObject, key: string): void {
    // What SOPS has encrypted is no literal.
    for (const field of node.get("sops").exists ? [] : ["data", "stringData"]) {
      for (const [entry, { scalar = "", at }] of node.get(field).entries) {
        const isEncoded = kind === "Secret" && field === "data" && /^[\w+/=\s]*$/.test(scalar);
        const value = isEncoded ? Buffer.from(scalar, "base64").toString() : scalar;
        const isPublic = /(^|[._-])(user(name)?|host|port|crt|name)$/i.test(entry);
        if (
          !isSecret(
            kind === "Secret" && !isPublic ? "SECRET" : entry,
            /^(\$[{(]|\{\{)/.test(value) ? templateVariables(value) : value,
          )
        )
          continue;
        for (const drawer of [key, `${key}/${entry}`])
          append(this.#literals, drawer, { name: `${entry} of the ${kind} ${name}`, literal: true, at });
      }
    }
  }
}
