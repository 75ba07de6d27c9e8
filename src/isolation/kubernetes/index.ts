/** Sandboxes as pods. This module is heavy, and is loaded only for a run that is placed on a cluster. */
import type { KubernetesSettings } from "../../policy/kubernetes.ts";
import { SYSTEM_PATH } from "../../programs.ts";
import type { MachineSpec } from "../backend.ts";
import { madeUpFiles } from "../etc.ts";
import { WORKLOAD_ID } from "../ids.ts";
import { requireConfined } from "./canary.ts";
import { Cluster } from "./cluster.ts";
import { type Attachments, attach, type PodMachine } from "./machine.ts";
import { notePlacement } from "./placement.ts";
import { Pod } from "./pod.ts";
import { SHARED, shapeOf } from "./pod-spec.ts";
import type { Session } from "./session.ts";

export { releaseWarmPods } from "./cluster.ts";
export { type ClusterReport, inspectCluster } from "./inspect.ts";
export type { Session } from "./session.ts";

const ACCOUNTS = ["/etc/passwd", "/etc/group"];

/** A file for the helper to write, by its path from the root of the helper's container. */
export interface LooseFile {
  path: string;
  mode: number;
  content: string | Uint8Array;
}

export interface Placement extends Omit<Attachments, "release"> {
  run: string;
  settings: KubernetesSettings;
  /** Puts the workspace and these files in. */
  furnish(session: Session, files: LooseFile[]): Promise<void>;
}

function filesOf({ home, seeds, files }: MachineSpec, id = WORKLOAD_ID): LooseFile[] {
  const madeUp = madeUpFiles(home);
  const accounts = ACCOUNTS.map((path) => [
    path,
    madeUp[path]?.replace(new RegExp(`(?<=:)${WORKLOAD_ID}(?=:)`, "g"), `${id}`),
  ]);
  const all: MachineSpec["files"] = { ...Object.fromEntries(accounts), ...seeds, ...files };
  return Object.entries(all).map(([name, content]) => {
    if (name.startsWith("~/")) return { path: home.path + name.slice(1), mode: 0o600, content };
    return { path: name, mode: typeof content === "string" && content.startsWith("#!") ? 0o755 : 0o644, content };
  });
}

export async function startPod(spec: MachineSpec, placement: Placement): Promise<PodMachine> {
  const { run, settings } = placement;
  const { policy, home, overlays, limits } = spec;
  const writable = [home.path, ...overlays.map(({ path }) => path)];
  const shape = shapeOf(
    policy,
    settings,
    writable,
    filesOf(spec).map(({ path }) => path),
  );
  const { site, leave } = await (await Cluster.for(settings)).enter(policy.tenant);
  let pod: Pod | undefined;
  try {
    await site.requireRuntimeClass(shape.tier);
    const use = { run, timeout: Math.max(limits.timeout ?? Infinity, settings.lifetime) };
    const warm = site.warm.take(shape);
    pod = warm ?? new Pod(site, shape);
    notePlacement(spec.scratch, pod);
    if (!warm) spec.progress(`starting a pod in ${site.namespace}`);
    if (!warm) await pod.start(use);
    const files = filesOf(spec, pod.state?.spec?.securityContext?.runAsUser).map((file) => {
      const mounted = shape.files.indexOf(file.path);
      return { ...file, path: (mounted < 0 ? file.path : `${SHARED}/${mounted}`).slice(1) };
    });
    // Only our helper runs until all of these are done.
    await Promise.all([requireConfined(pod), placement.furnish(pod.session, files), warm?.assign(use)]);
    const machine = await attach(pod, spec, { ...placement, release: leave });
    site.warm.refill(shape);
    return { ...machine, env: { PATH: SYSTEM_PATH.join(":"), LANG: "C.UTF-8", ...pod.session.env } };
  } catch (error) {
    // The first cause is the one to report. What cannot be removed now goes with the lease.
    await pod?.remove(true).catch(() => {});
    await leave();
    throw error;
  }
}
