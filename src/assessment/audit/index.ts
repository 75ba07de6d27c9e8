/** Finds the open doors in anyone's sandbox, from its configuration. Nothing that is read is run. */
import type { ProfileName } from "../../policy/types.ts";
import { Files } from "./files.ts";
import { rank, type Severity } from "./model.ts";
import { readCompose } from "./readers/compose/index.ts";
import { checkedPodsOf, readKubernetes } from "./readers/kubernetes/index.ts";
import { titleOf } from "./readers/kubernetes/objects.ts";
import { type Harvest, readSource } from "./recognize.ts";
import { makeReport, type Report, type Subject } from "./report.ts";
import { rulesFor } from "./rules/index.ts";
import { type Level, podSecurity } from "./rules/pod-security.ts";
import { findSources } from "./walk.ts";

export interface AuditOptions {
  /** Report the violations of this Pod Security Standard, and nothing else. */
  pss?: Level;
  /** Report workloads whose tier is below this profile's floor. */
  profile?: ProfileName;
  /** Patterns in the syntax of .gitignore, for what a walk leaves out. */
  exclude?: string[];
  /** Also read what is running. With `true`, whichever of the two is there. */
  live?: true | "docker" | "kubernetes";
  /** Of the live cluster, read only this namespace. */
  namespace?: string;
  /** False ignores the files' own suppressions. */
  suppressions?: boolean;
}

function standardSubjects({ objects, files }: Harvest, level: Level): Subject[] {
  return objects.flatMap((object) => {
    const violations = files.attempt(object.node.at.file, () =>
      checkedPodsOf(object).flatMap((pod) => podSecurity(pod, level)),
    );
    return violations ? { name: titleOf(object), starts: [object.node.at], violations } : [];
  });
}

function workloadSubjects(
  { workloads, objects, compose, usedByDevContainers, files }: Harvest,
  profile?: ProfileName,
): Subject[] {
  const all = [...workloads, ...readCompose(compose, usedByDevContainers, files), ...readKubernetes(objects, files)];
  const check = rulesFor(all, profile);
  return all.map((workload) => ({
    name: workload.name,
    starts: [workload.at, workload.group ?? workload.at],
    violations: check(workload),
    workload,
  }));
}

/** Audits files, the directories' files, and with `-` standard input. */
export async function audit(paths: string[], options: AuditOptions = {}): Promise<Report> {
  const { pss, profile, exclude = [], live, namespace, suppressions = true } = options;
  const files = new Files();
  const harvest: Harvest = {
    files,
    onlyKubernetes: pss !== undefined,
    workloads: [],
    objects: [],
    compose: [],
    usedByDevContainers: new Set(),
  };
  for (const source of findSources(paths, exclude, files)) await readSource(source, harvest);
  const subjectsOf = (found: Harvest) => (pss ? standardSubjects(found, pss) : workloadSubjects(found, profile));
  let subjects = subjectsOf(harvest);
  if (live) {
    // A policy that is only in a file guards no running pod.
    const running: Harvest = { ...harvest, workloads: [], objects: [], compose: [] };
    await (await import("./live.ts")).readLive(live, namespace, running);
    subjects = subjects.concat(subjectsOf(running));
  }
  return makeReport(subjects, files, { suppress: suppressions, pss: pss !== undefined });
}

/** 2 if something could not be read, else 1 if a finding is at or above `failOn`, else 0. */
export function exitCodeOf({ files, findings }: Report, failOn: Severity): number {
  if (files.some(({ status }) => status === "unreadable")) return 2;
  return findings.some(({ severity }) => rank(severity) >= rank(failOn)) ? 1 : 0;
}
