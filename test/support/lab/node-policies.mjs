// Run by node.sh, in place of a network plugin: turns the cluster's NetworkPolicies into nftables rules in the lab's
// own network namespace. It leaves out namespaces with `unenforced` in their name, and knows no named ports.
import { execFileSync, spawn } from "node:child_process";
import { createInterface } from "node:readline";

const KINDS = { pods: "api/v1", namespaces: "api/v1", networkpolicies: "apis/networking.k8s.io/v1" };
const known = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, new Map()]));
const all = (kind) => [...known[kind].values()];
const selects = ({ matchLabels = {} } = {}, { metadata: { labels = {} } }) =>
  Object.entries(matchLabels).every(([key, value]) => labels[key] === value);
const running = () => all("pods").filter(({ status }) => status.podIP && /Pending|Running/.test(status.phase));

function addressesOf({ ipBlock, podSelector, namespaceSelector }, own) {
  if (ipBlock) return [ipBlock.cidr];
  const names = namespaceSelector
    ? all("namespaces").flatMap((each) => (selects(namespaceSelector, each) ? each.metadata.name : []))
    : [own];
  const pods = running().filter((pod) => names.includes(pod.metadata.namespace) && selects(podSelector, pod));
  return pods.map(({ status }) => status.podIP);
}

function* rulesFor(type, own, other, peers) {
  for (const pod of running()) {
    const { namespace } = pod.metadata;
    const policies = all("networkpolicies").filter(
      ({ metadata, spec }) =>
        metadata.namespace === namespace && spec.policyTypes.includes(type) && selects(spec.podSelector, pod),
    );
    if (policies.length === 0 || namespace.includes("unenforced")) continue;
    const subject = `ip ${own} ${pod.status.podIP}`;
    for (const rule of policies.flatMap(({ spec }) => spec[type.toLowerCase()] ?? [])) {
      const ports = rule.ports?.map(
        ({ protocol, port, endPort }) => `${protocol.toLowerCase()} dport ${port}${endPort ? `-${endPort}` : ""}`,
      ) ?? [""];
      for (const address of rule[peers]?.flatMap((peer) => addressesOf(peer, namespace)) ?? ["0.0.0.0/0"])
        for (const port of ports) yield `${subject} ip ${other} ${address} ${port} return`;
    }
    yield `${subject} drop`;
  }
}

let [applied, due] = ["", undefined];
function enforce() {
  const input = `table ip lab; delete table ip lab; table ip lab {
    chain leaving { ${[...rulesFor("Egress", "saddr", "daddr", "to"), ""].join(";")} }
    chain arriving { ${[...rulesFor("Ingress", "daddr", "saddr", "from"), ""].join(";")} }
    chain pods { type filter hook prerouting priority 0; ct state established,related accept; jump leaving; jump arriving; }
  }\n`;
  if (input !== applied) execFileSync("nft", ["-f", "-"], { input });
  applied = input;
}

/** It resumes where it broke off, since starting over would lift every rule for a moment. */
function follow(kind, version = "") {
  const watch = spawn("kubectl", ["get", "--raw", `/${KINDS[kind]}/${kind}?watch=1&resourceVersion=${version}`], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  if (!version) known[kind].clear();
  watch.on("close", () => setTimeout(follow, 200, kind, version));
  createInterface(watch.stdout).on("line", (line) => {
    const { type, object } = JSON.parse(line);
    version = type === "ERROR" ? "" : object.metadata.resourceVersion;
    if (type === "DELETED") known[kind].delete(object.metadata.uid);
    else if (type !== "ERROR") known[kind].set(object.metadata.uid, object);
    clearImmediate(due);
    due = setImmediate(enforce);
  });
}

for (const kind of Object.keys(KINDS)) follow(kind);
