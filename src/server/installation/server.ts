/** The server's own pods, and who may reach them. */
import { digest, namespaceOf } from "../../isolation/kubernetes/objects.ts";
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import type { Config } from "../config.ts";

export const NAME = "cofferdam";
export const SERVER_LABELS = { "app.kubernetes.io/name": NAME };
export const SETTINGS_FILE = "cluster.yaml";
const [FILES, STATE] = ["/etc/cofferdam", "/var/lib/cofferdam"];
/** The account of deploy/Dockerfile. */
const USER = 1000;
/** For fetching each sandbox's last changes, after the drain. */
const ENDING_SECONDS = 120;

export interface Installation {
  namespace: string;
  image: string;
  replicas: number;
  /** Each replica's, in bytes. */
  storage: number;
  memory: number;
  config: Config;
  settings: KubernetesSettings;
  /** By name, for /etc/cofferdam. */
  files: Record<string, string>;
}

const hasTls = ({ listen }: Config) => Boolean(listen.tls) || !listen.behindProxy;
const quantity = (bytes: number) => `${Math.ceil(bytes / 2 ** 20)}Mi`;

function container({ image, memory, config }: Installation) {
  const { listen, metrics } = config;
  const asking = (path: string) => {
    const httpHeaders = listen.names.length > 0 ? [{ name: "Host", value: "localhost" }] : undefined;
    return {
      httpGet: { path, port: "api", scheme: hasTls(config) ? "HTTPS" : "HTTP", httpHeaders },
      timeoutSeconds: 10,
    };
  };
  return {
    name: "server",
    image,
    command: ["cofferdam", "serve", "--config", `${FILES}/server.yaml`],
    envFrom: [{ secretRef: { name: NAME } }],
    env: [
      // Required, since one that the server made would be printed into the pod's log.
      { name: "COFFERDAM_API_KEY", valueFrom: { secretKeyRef: { name: NAME, key: "COFFERDAM_API_KEY" } } },
      // The volume's own root is shared with a group.
      { name: "COFFERDAM_HOME", value: `${STATE}/state` },
      { name: "COFFERDAM_KUBERNETES", value: `${FILES}/${SETTINGS_FILE}` },
      { name: "POD_IP", valueFrom: { fieldRef: { fieldPath: "status.podIP" } } },
    ],
    ports: [
      { name: "api", containerPort: listen.port },
      ...(metrics ? [{ name: "metrics", containerPort: metrics.port }] : []),
    ],
    startupProbe: { ...asking("/healthz"), periodSeconds: 2, failureThreshold: 150 },
    readinessProbe: asking("/readyz"),
    // A restart ends every sandbox, so only a long silence earns one.
    livenessProbe: { ...asking("/healthz"), periodSeconds: 30, failureThreshold: 6 },
    resources: { requests: { cpu: "250m", memory: quantity(memory) }, limits: { memory: quantity(memory) } },
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ["ALL"] } },
    volumeMounts: [
      { name: "files", mountPath: FILES, readOnly: true },
      { name: "state", mountPath: STATE },
      { name: "tmp", mountPath: "/tmp" },
    ],
  };
}

function statefulSet(installation: Installation) {
  const { replicas, storage, config, settings, files } = installation;
  const secrets = [NAME, ...(hasTls(config) ? [`${NAME}-tls`] : [])].map((name) => ({ secret: { name } }));
  const labelSelector = { matchLabels: SERVER_LABELS };
  const pod = {
    serviceAccountName: NAME,
    // The Service's own variables would all begin with COFFERDAM_.
    enableServiceLinks: false,
    imagePullSecrets: settings.imagePullSecrets.map((name) => ({ name })),
    terminationGracePeriodSeconds: Math.ceil(config.drain / 1000) + ENDING_SECONDS,
    topologySpreadConstraints: [
      { maxSkew: 1, topologyKey: "kubernetes.io/hostname", whenUnsatisfiable: "ScheduleAnyway", labelSelector },
    ],
    securityContext: {
      ...{ runAsNonRoot: true, runAsUser: USER, runAsGroup: USER, seccompProfile: { type: "RuntimeDefault" } },
      // By default, each start would open every key and workspace file to the group.
      ...{ fsGroup: USER, fsGroupChangePolicy: "OnRootMismatch" },
    },
    containers: [container(installation)],
    volumes: [
      { name: "files", projected: { defaultMode: 0o440, sources: [{ configMap: { name: NAME } }, ...secrets] } },
      { name: "tmp", emptyDir: {} },
    ],
  };
  const annotations = { "cofferdam/configuration": digest(JSON.stringify(files)) };
  const claim = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: quantity(storage) } } };
  return {
    ...{ replicas, serviceName: NAME, podManagementPolicy: "Parallel", selector: labelSelector },
    template: { metadata: { labels: SERVER_LABELS, annotations }, spec: pod },
    volumeClaimTemplates: [{ metadata: { name: "state" }, spec: claim }],
  };
}

function ingress({ config: { listen, metrics, replicas, tenants }, settings }: Installation) {
  const only = (port: number) => [{ protocol: "TCP", port }];
  const sandboxes = [...tenants.keys()].map((tenant) => ({
    namespaceSelector: {
      matchLabels: { "kubernetes.io/metadata.name": namespaceOf(settings.namespacePrefix, tenant) },
    },
  }));
  const monitoring = { namespaceSelector: { matchLabels: { "cofferdam/metrics": "allowed" } } };
  return [
    { ports: only(listen.port) },
    // The gateway and the canary take any free ports, so that `doctor` can have its own beside the server's.
    { from: sandboxes, ports: [{ protocol: "TCP", port: 32_768, endPort: 65_535 }] },
    ...(replicas ? [{ from: [{ podSelector: { matchLabels: SERVER_LABELS } }], ports: only(replicas.port) }] : []),
    ...(metrics ? [{ from: [monitoring], ports: only(metrics.port) }] : []),
  ];
}

export function serverObjects(installation: Installation): object[] {
  const { namespace, config, files } = installation;
  const metadata = { name: NAME, namespace, labels: SERVER_LABELS };
  const policy = {
    podSelector: { matchLabels: SERVER_LABELS },
    policyTypes: ["Ingress"],
    ingress: ingress(installation),
  };
  const service = { selector: SERVER_LABELS, ports: [{ name: "api", port: config.listen.port, targetPort: "api" }] };
  return [
    { apiVersion: "v1", kind: "ConfigMap", metadata, data: files },
    { apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy", metadata, spec: policy },
    { apiVersion: "v1", kind: "Service", metadata, spec: service },
    { apiVersion: "apps/v1", kind: "StatefulSet", metadata, spec: statefulSet(installation) },
  ];
}
