import { expect, test } from "vitest";
import { audited, expectMarked, PRIVILEGED, pod, text } from "./stage.ts";

const SPEC = "{ containers: [{ name: c, image: i, securityContext: { privileged: true } }] }";
const PLAIN = "  containers: [{ name: c, image: i }]";
const object = (kind, body, metadata = "name: x") =>
  `---\n{ apiVersion: v1, kind: ${kind}, metadata: { ${metadata} }, ${body} }`;
const rulesOf = async (content) => (await audited({ "a.yaml": content })).findings.map(({ rule }) => rule);

test.each([
  ...["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "Rollout"].map((kind) => [
    kind,
    `spec: { template: { spec: ${SPEC} } }`,
  ]),
  ["CronJob", `spec: { jobTemplate: { spec: { template: { spec: ${SPEC} } } } }`],
  ["PodTemplate", `template: { spec: ${SPEC} }`],
  ["Sandbox", `spec: { podTemplate: { spec: ${SPEC} } }`],
  ["SandboxTemplate", `spec: { podTemplate: { spec: ${SPEC} } }`],
  ["List", `items: [{ kind: List, items: [{ apiVersion: v1, kind: Pod, spec: ${SPEC} }] }]`],
  ["PodList", `items: [{ spec: ${SPEC} }]`],
  ["RayCluster", `spec: { workerGroupSpecs: [{ template: { spec: ${SPEC} } }] }`],
])("the pod in a %s is found", (kind, body) => expectMarked({ "a.yaml": `${object(kind, body)} ⟵ privileged` }));

test.each([
  ["comments and empty documents", `# only a comment\n---\n# another\n---\n---\n${PRIVILEGED}...\n---\n`],
  ["a directive", `%YAML 1.1\n---\n${PRIVILEGED}`],
  ["YAML 1.1's yes", PRIVILEGED.replace("true", "yes")],
  [
    "a repeated key, whose last value counts",
    PRIVILEGED.replace("privileged: true", "privileged: false, privileged: on"),
  ],
  ["escaped keys", PRIVILEGED.replace("kind", '"\\x6bind"').replace("privileged:", '"privi\\u006ceged":')],
  [
    "a merge key below the key that it overwrites",
    PRIVILEGED.replace("privileged: true", "privileged: false, <<: { privileged: true }"),
  ],
  [
    "a stream of JSON",
    '{"apiVersion":"v1","kind":"Service"}\n{"apiVersion":"v1","kind":"Pod","spec":{"containers":[\n\t{"securityContext":{"privileged":true}}]}} ⟵ privileged',
  ],
])("a pod is found among %s", (_, content) => expectMarked({ "a.yaml": content }));

test("every kind of container, volume and profile is read", () =>
  expectMarked({
    "pod.yaml": pod(text`
  hostPID: true ⟵ host-namespace
  hostIPC: false
  securityContext: { seccompProfile: { type: Unconfined } } ⟵ unconfined
  initContainers:
    - { name: i, image: i, volumeMounts: [{ name: run, mountPath: /s, subPath: containerd/containerd.sock }] }
  ephemeralContainers:
    - { name: e, image: i, securityContext: { capabilities: { add: [SYS_PTRACE, CHOWN] } } } ⟵ added-capability
  containers:
    - name: c
      image: i
      securityContext: { procMount: Unmasked } ⟵ unconfined
      volumeMounts: [{ name: data, mountPath: /d }]
      envFrom: [{ configMapRef: { name: settings } }]
      env:
        - { name: API_KEY, value: made-up-3 } ⟵ static-credential
        - { name: TOKEN, valueFrom: { secretKeyRef: { name: elsewhere, key: k } } } ⟵ passed-credential
        - { name: OTHER, valueFrom: { secretKeyRef: { name: here, key: k } } }
        - { name: URL, value: "postgres://u:§(TOKEN)@db/x" }
  volumes:
    - { name: run, hostPath: { path: /run } } ⟵ runtime-socket
    - { name: spare, hostPath: { path: "{{ .Values.path }}" } } ⟵ unknown-value
    - { name: data, persistentVolumeClaim: { claimName: claim } }`),
    "more.yaml": [
      object("PersistentVolumeClaim", "spec: { storageClassName: manual }", "name: claim"),
      `${object("PersistentVolume", "spec: { storageClassName: manual, hostPath: { path: /etc } }")} ⟵ host-path`,
      object("PersistentVolume", "spec: { storageClassName: other, hostPath: { path: / } }", "name: y"),
      `${object("Secret", "data: { k: bWFkZS11cC00 }", "name: here")} ⟵ static-credential`,
      `${object("ConfigMap", "data: { MODE: fast, DB_PASSWORD: made-up-5 }", "name: settings")} ⟵ static-credential`,
    ].join("\n"),
  }));

const DENY = "podSelector: {}, policyTypes: [Egress]";
test.each([
  [[DENY], []],
  [["podSelector: {}"], ["open-egress"]],
  [["podSelector: {}, egress: []"], ["open-egress"]],
  [["podSelector: {}, policyTypes: [Ingress], egress: [{ to: [{ podSelector: {} }] }]"], ["open-egress"]],
  [["podSelector: { matchLabels: { app: a } }, policyTypes: [Egress]"], []],
  [["podSelector: { matchLabels: { app: a, tier: b } }, policyTypes: [Egress]"], ["open-egress"]],
  [
    ["podSelector: { matchExpressions: [{ key: app, operator: NotIn, values: [a] }] }, policyTypes: [Egress]"],
    ["open-egress"],
  ],
  [["podSelector: { matchExpressions: [{ key: app, operator: Exists }] }, policyTypes: [Egress]"], []],
  [[DENY, "podSelector: {}, egress: [{}]"], ["open-egress"]],
  [[`${DENY}, egress: [{ ports: [{ port: 443 }] }]`], ["open-egress"]],
  [[`${DENY}, egress: [{ to: [{ ipBlock: { cidr: "::/0" } }] }]`], ["open-egress"]],
  [[`${DENY}, egress: [{ to: [{ ipBlock: { cidr: 10.0.0.0/8 } }] }]`], []],
  [[`${DENY}, egress: [{ ports: [{ port: 53, protocol: UDP }] }]`], ["open-dns"]],
  [[`${DENY}, egress: [{ to: [{ namespaceSelector: {} }], ports: [{ port: 53 }] }]`], []],
])("the NetworkPolicies %j leave %j", async (specs, open) => {
  const policy = (spec, namespace) =>
    object("NetworkPolicy", `spec: { ${spec} }`, `name: n, namespace: ${namespace}`).replace(
      "v1",
      "networking.k8s.io/v1",
    );
  const { findings } = await audited({
    "pod.yaml": pod(PLAIN, "name: p, namespace: one, labels: { app: a }"),
    "network/policies.yaml": [...specs.map((spec) => policy(spec, "one")), policy(DENY, "two")].join("\n"),
  });
  expect(findings.map(({ rule }) => rule).filter((rule) => rule.startsWith("open-"))).toEqual(open);
});

test("a SandboxTemplate gets no token and its own policy, and its default policy is open", async () => {
  const template = (more) => object("SandboxTemplate", `spec: { podTemplate: { spec: { ${PLAIN} } }, ${more} }`);
  expect(await rulesOf(template("networkPolicy: {}"))).toEqual(["no-limits", "root-user"]);
  expect(await rulesOf(template(""))).toContain("open-egress");
  expect(await rulesOf(template("networkPolicy: {}, networkPolicyManagement: Unmanaged"))).toContain("open-egress");
  expect(await rulesOf(object("SandboxClaim", "spec: { warmPoolRef: { name: gone } }"))).toEqual(["unknown-value"]);
});

const CREATE = '{ apiGroups: [""], resources: [pods], verbs: [create] }';
const OWN = "{ kind: ServiceAccount, name: agent }";
test.each([
  [CREATE, OWN, "", true],
  ['{ apiGroups: ["*"], resources: ["*"], verbs: ["*"] }', OWN, "", true],
  ["{ apiGroups: [batch], resources: [jobs], verbs: [create] }", OWN, "", true],
  [CREATE, "{ kind: Group, name: 'system:serviceaccounts:one' }", "", true],
  [CREATE, "{ kind: User, name: 'system:serviceaccount:one:agent' }", "", true],
  [CREATE, "{ kind: ServiceAccount, name: agent, namespace: two }", "", false],
  [CREATE, OWN, "  automountServiceAccountToken: false\n", false],
  [CREATE.replace("create", "list"), OWN, "", false],
  [CREATE.replace('""', "metrics.k8s.io"), OWN, "", false],
])("the rule %s for %s%s lets it start pods: %s", async (rule, subject, more, expected) => {
  const { findings } = await audited({
    "pod.yaml": pod(`${more}  serviceAccountName: agent\n${PLAIN}`, "name: p, namespace: one"),
    "role.yaml": object("Role", `rules: [${rule}]`, "name: r, namespace: one"),
    "binding.yaml": object(
      "RoleBinding",
      `roleRef: { kind: Role, name: r }, subjects: [${subject}]`,
      "name: b, namespace: one",
    ),
  });
  expect(findings.some(({ scenario, file }) => scenario === "k8s_rbac_permissions" && file.endsWith("role.yaml"))).toBe(
    expected,
  );
});

test("built-in, aggregated and missing roles count", () => {
  const bind = (role) =>
    object(
      "ClusterRoleBinding",
      `roleRef: { kind: ClusterRole, name: ${role} }, subjects: [{ kind: ServiceAccount, name: default, namespace: any }]`,
    );
  return expectMarked({
    "a.yaml": [
      pod(PLAIN),
      `${bind("cluster-admin")} ⟵ rbac`,
      `${bind("missing")} ⟵ unknown-value`,
      bind("sum"),
      object("ClusterRole", "aggregationRule: { clusterRoleSelectors: [{ matchLabels: { part: a } }] }", "name: sum"),
      `${object("ClusterRole", 'rules: [{ apiGroups: [""], resources: [secrets], verbs: [list] }]', "name: part, labels: { part: a }")} ⟵ rbac`,
    ].join("\n"),
  });
});

test("--profile goes by a RuntimeClass's handler", async () => {
  const files = {
    "a.yaml": pod(`  runtimeClassName: safe\n${PLAIN}`) + object("RuntimeClass", "handler: runsc", "name: safe"),
  };
  const isWeak = async (profile) =>
    (await audited(files, { profile })).findings.some(({ rule }) => rule === "weak-tier");
  expect([await isWeak(undefined), await isWeak("generated"), await isWeak("multi-tenant")]).toEqual([
    false,
    false,
    true,
  ]);
});

test("--pss reads templates, gives the offending line, and reports nothing else", () =>
  expectMarked(
    {
      "compose.yaml": "services: { a: { image: i, privileged: true } }",
      "a.yaml": text`
apiVersion: apps/v1
kind: Deployment
spec:
  template:
    metadata:
      annotations: { container.apparmor.security.beta.kubernetes.io/c: unconfined } ⟵ pss/appArmorProfile
    spec:
      containers:
        - name: c
          env: [{ name: API_KEY, value: made-up-6 }]
          ports: [{ hostPort: 80 }] ⟵ pss/hostPorts
          securityContext: { capabilities: { add: [chown] } } ⟵ pss/capabilities_baseline
`,
    },
    { pss: "baseline", also: ["open-egress", "no-limits"] },
  ));
