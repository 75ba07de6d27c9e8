/** Kubernetes' own words for why a pod does not run. Pure. */
import type { V1Pod } from "@kubernetes/client-node";
import { printable } from "../../text.ts";

/** A container that waits for anything else will not start by itself. */
const ON_ITS_WAY = ["ContainerCreating", "PodInitializing"];

export function inWords({ reason, message }: { reason?: string; message?: string }): string {
  return printable([reason, message?.trim()].filter(Boolean).join(": ")).slice(0, 1000);
}

export const isRunning = (pod: V1Pod | undefined) =>
  pod?.status?.containerStatuses?.every(({ state }) => state?.running) === true;

/** Why it has ended, is about to, or will never start. Undefined while all is well. */
export function failureOf(pod: V1Pod | undefined): string | undefined {
  if (!pod) return "its pod was deleted";
  const { phase, reason, conditions = [], containerStatuses = [] } = pod.status ?? {};
  if (phase === "Failed" && reason) return inWords(pod.status ?? {});
  const disruption = conditions.find(({ type, status }) => type === "DisruptionTarget" && status === "True");
  if (disruption) return inWords(disruption);
  if (pod.metadata?.deletionTimestamp) return "its pod was deleted";
  for (const { name, state: { waiting, terminated } = {} } of containerStatuses) {
    if (waiting?.reason && !ON_ITS_WAY.includes(waiting.reason)) return `${inWords(waiting)} (the ${name} container)`;
    if (terminated) return `${inWords(terminated)} (the ${name} container, with code ${terminated.exitCode})`;
  }
  return undefined;
}

/** Why no node has taken it. An autoscaler may yet add one. */
export function unschedulable(pod: V1Pod | undefined): string | undefined {
  const condition = pod?.status?.conditions?.find(({ type, status }) => type === "PodScheduled" && status === "False");
  return condition && inWords(condition);
}

/** The limit of ours that a failure amounts to. */
export function limitIn(failure: string): "memory" | "disk" | "timeout" | undefined {
  if (failure.startsWith("OOMKilled")) return "memory";
  if (failure.startsWith("DeadlineExceeded")) return "timeout";
  return /ephemeral local storage usage exceeds|exceeded its local ephemeral storage/.test(failure)
    ? "disk"
    : undefined;
}
