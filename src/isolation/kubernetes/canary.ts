/** Many clusters accept a NetworkPolicy and enforce nothing. No workload starts until its own pod has shown otherwise. */
import { setTimeout as sleep } from "node:timers/promises";
import { CofferdamError } from "../../errors.ts";
import type { Links } from "./links.ts";
import { allowPort } from "./objects.ts";
import type { Pod } from "./pod.ts";
import type { Session } from "./session.ts";

/** By the exit codes of native/pod/dial.c. */
const SIGHTS = { 10: "confined", 11: "canary", 12: "nothing" } as const;
type Sight = (typeof SIGHTS)[keyof typeof SIGHTS];
/** A network plugin needs a moment for a new pod or policy. */
const SETTLE_MS = 6000;

export const UNENFORCED = "the pod reached a canary that its NetworkPolicy forbids";

export async function probe(session: Session, { address, port, canaryPort }: Links): Promise<Sight> {
  const program = session.run("probe", address, port, canaryPort);
  const code = await session.within(program.exited);
  if (code in SIGHTS) return SIGHTS[code as keyof typeof SIGHTS];
  throw new CofferdamError(
    "isolation",
    `the pod's network could not be checked: ${program.errors() || `exit ${code}`}`,
  );
}

async function probeUntil(wanted: Sight, session: Session, links: Links): Promise<Sight> {
  for (const began = performance.now(); ; await sleep(30)) {
    const sight = await probe(session, links);
    if (sight === wanted || performance.now() - began > SETTLE_MS) return sight;
  }
}

function refusal(sight: Sight, { address, port, canaryPort }: Links): Error {
  const [message, fix] = {
    canary: [
      `this cluster does not enforce NetworkPolicy: ${UNENFORCED}, at ${address}:${canaryPort}`,
      "Install a network plugin that does, such as Calico or Cilium. Some let every pod reach its own node: run the supervisor as a pod, or off the nodes.",
    ],
    nothing: [
      `the pod cannot reach its gateway at ${address}:${port}`,
      "Set gateway.address to one that pods can reach, and gateway.pods if the supervisor is a pod.",
    ],
    confined: [
      `the pod cannot reach the canary at ${address}:${canaryPort} even while its policy allows that, so the check would prove nothing`,
      "Let pods through to that port in any firewall in front of the supervisor. gateway.canaryPort fixes its number.",
    ],
  }[sight] as [string, string];
  return new CofferdamError("isolation", message, { fix });
}

/** The control. A firewall in front of the canary would otherwise pass for a policy that is enforced. */
async function proveCanary({ site, name, session, labels }: Pod): Promise<void> {
  const { api, links, settings } = site;
  const target = { address: links.address, port: links.canaryPort, pods: settings.gateway.pods };
  await api.create(site.path("networkpolicies"), allowPort(site.owned(`${name}-canary`), labels, target));
  try {
    const sight = await probeUntil("canary", session, links);
    if (sight !== "canary") throw refusal(sight, links);
  } finally {
    await api.delete(site.path("networkpolicies", `${name}-canary`));
  }
  links.isCanaryProven = true;
}

export async function requireConfined(pod: Pod): Promise<void> {
  const { links } = pod.site;
  if (!links.isCanaryProven) await proveCanary(pod);
  const sight = await probeUntil("confined", pod.session, links);
  if (sight !== "confined") throw refusal(sight, links);
}
