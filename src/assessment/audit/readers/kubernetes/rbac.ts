/** What a service account may do that leads out of its pod. */
import type { Grant, Place, Severity, Unknown } from "../../model.ts";
import type { Node } from "../../syntax/tree.ts";
import { append, type KubernetesObject, labelsOf, selects } from "./objects.ts";

const RBAC = "rbac.authorization.k8s.io";
const CHANGE = "create update patch";
const CREATE_PODS = "start pods of its own making";

/** The power, its severity, and the API group, resources and verbs that each give it. */
const POWERS: [string, Severity, string, string, string][] = [
  [CREATE_PODS, "critical", "", "pods replicationcontrollers", "create"],
  [CREATE_PODS, "critical", "apps", "deployments daemonsets statefulsets replicasets", CHANGE],
  [CREATE_PODS, "critical", "batch", "jobs cronjobs", CHANGE],
  [CREATE_PODS, "critical", "agents.x-k8s.io", "sandboxes", CHANGE],
  [
    "run commands in other pods",
    "high",
    "",
    "pods/exec pods/attach pods/ephemeralcontainers nodes/proxy",
    `get ${CHANGE}`,
  ],
  ["run commands in other pods", "high", "", "pods", "update patch"],
  ["read secrets", "high", "", "secrets", "get list watch"],
  ["raise its own rights", "critical", RBAC, "roles clusterroles", "escalate bind"],
  ["act as another account", "critical", "", "users groups serviceaccounts", "impersonate"],
  ["act as another account", "critical", "", "serviceaccounts/token", "create"],
];

/** Every cluster has these, so no file defines them. */
const POWERFUL_ROLES = ["cluster-admin", "admin", "edit"];

function grantsIn(rule: Node): Grant[] {
  const covers = (key: string, wanted: string[]) =>
    rule
      .get(key)
      .texts.some(
        (given) => given === "*" || wanted.some((one) => given === one || given === one.replace(/^\w+\//, "*/")),
      );
  const isByName = rule.get("resourceNames").items.length > 0;
  return POWERS.flatMap(([power, severity, group, resources, verbs]) => {
    if (!covers("apiGroups", [group]) || !covers("resources", resources.split(" "))) return [];
    // What does not exist yet has no name to be allowed by.
    const usable = verbs.split(" ").filter((verb) => !isByName || verb !== "create" || resources.includes("/"));
    if (!covers("verbs", usable) || usable.length === 0) return [];
    if (isByName && resources === "secrets")
      return [{ power: "read the secrets that the rule names", severity: "medium", createsPods: false, at: rule.at }];
    return [{ power, severity, createsPods: power === CREATE_PODS, at: rule.at }];
  });
}

/** One place for each power is enough to act on, and keeps a pod's findings few however many bindings there are. */
const firstOfEach = (grants: Grant[]) => [
  ...new Map(grants.toReversed().map((grant) => [grant.power, grant])).values(),
];

export interface Rights {
  grants: Grant[];
  unknowns: Unknown[];
}

export class Rbac {
  readonly #roles = new Map<string, KubernetesObject[]>();
  readonly #clusterRoles: KubernetesObject[] = [];
  readonly #bindings = new Map<string, { role: string; at: Place }[]>();
  readonly #ofRole = new Map<string, Grant[]>();
  readonly #ofSubject = new Map<string, Rights>();

  addRole(role: KubernetesObject): void {
    const isCluster = role.kind === "ClusterRole";
    append(this.#roles, isCluster ? role.name : `${role.namespace || "default"}/${role.name}`, role);
    if (isCluster) this.#clusterRoles.push(role);
  }

  addBinding({ namespace, node }: KubernetesObject): void {
    const { value: name, at } = node.get("roleRef", "name").written;
    const role = node.get("roleRef", "kind").text === "Role" ? `${namespace || "default"}/${name}` : name;
    for (const subject of node.get("subjects").items) {
      let who = subject.get("name").text;
      if (subject.get("kind").text === "ServiceAccount") {
        who = `system:serviceaccount:${subject.get("namespace").text || namespace || "default"}:${who}`;
      }
      // The second is for a pod whose file names no namespace, and which could be applied to any.
      const anywhere = who.replace(/^(system:serviceaccounts?):[^:]+/, "$1:");
      for (const key of new Set([who, anywhere])) append(this.#bindings, key, { role, at });
    }
  }

  rightsOf(namespace: string, account: string): Rights {
    const groups = [`system:serviceaccounts:${namespace}`, "system:serviceaccounts", "system:authenticated"];
    const all = [`system:serviceaccount:${namespace}:${account}`, ...groups].map((subject) => this.#subject(subject));
    return {
      grants: firstOfEach(all.flatMap(({ grants }) => grants)),
      unknowns: all.flatMap(({ unknowns }) => unknowns),
    };
  }

  #subject(subject: string): Rights {
    let rights = this.#ofSubject.get(subject);
    if (rights) return rights;
    const bindings = this.#bindings.get(subject) ?? [];
    const grants = bindings.flatMap(({ role, at }): Grant[] =>
      POWERFUL_ROLES.includes(role)
        ? [{ power: `${CREATE_PODS}, as ${role}`, severity: "critical", createsPods: true, at }]
        : this.#role(role),
    );
    const missing = bindings.find(
      ({ role }) => !this.#roles.has(role) && !POWERFUL_ROLES.includes(role) && role !== "view",
    );
    const what = `The rights of the role ${missing?.role} are unknown: no audited file defines it`;
    rights = { grants: firstOfEach(grants), unknowns: missing ? [{ what, severity: "medium", at: missing.at }] : [] };
    this.#ofSubject.set(subject, rights);
    return rights;
  }

  #role(name: string): Grant[] {
    const known = this.#ofRole.get(name);
    if (known) return known;
    // Roles can aggregate one another in a circle.
    this.#ofRole.set(name, []);
    const grants = (this.#roles.get(name) ?? []).flatMap(({ node }) => [
      ...node.get("rules").items.flatMap(grantsIn),
      ...node
        .get("aggregationRule", "clusterRoleSelectors")
        .items.flatMap((selector) =>
          this.#clusterRoles.filter((role) => selects(selector, labelsOf(role.node.get("metadata")))),
        )
        .flatMap((role) => this.#role(role.name)),
    ]);
    this.#ofRole.set(name, firstOfEach(grants));
    return this.#role(name);
  }
}
