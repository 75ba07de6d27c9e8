/** What is running, through `docker` and `kubectl`, which know the user's context and how to log in. It only reads. */
import { execFile } from "node:child_process";
import { homedir } from "node:os";
import { promisify } from "node:util";
import { findTrusted, hostPath } from "../../programs.ts";
import { repositoryOf } from "./files.ts";
import { Unreadable } from "./model.ts";
import { readInspected } from "./readers/docker/inspect.ts";
import { objectsIn } from "./readers/kubernetes/objects.ts";
import type { Harvest } from "./recognize.ts";
import { parseJson } from "./syntax/json.ts";
import type { Node } from "./syntax/tree.ts";

const IDS_AT_ONCE = 200;
/** Secrets and ConfigMaps are never fetched. */
const NAMESPACED =
  "serviceaccounts,roles,rolebindings,networkpolicies.networking.k8s.io,persistentvolumeclaims,limitranges";
const CLUSTER_WIDE = "clusterroles,clusterrolebindings,persistentvolumes,runtimeclasses";

/** There is no such engine or cluster, as opposed to one that would not answer. */
class Absent extends Unreadable {}

async function output(program: string, args: string[]): Promise<string> {
  // A home may be the repository of its dotfiles.
  const repository = repositoryOf(process.cwd());
  const path = findTrusted(program, hostPath(), repository === homedir() ? [] : [repository]);
  if (!path) throw new Absent(`${program} is not on PATH${repository ? ", outside this repository" : ""}`);
  try {
    return (await promisify(execFile)(path, args, { maxBuffer: 1 << 29, timeout: 120_000 })).stdout;
  } catch (error) {
    const { stdout = "", stderr = "" } = error as { stdout?: string; stderr?: string };
    // A container may end between being listed and being inspected.
    if (
      stdout.startsWith("[") &&
      stderr
        .trim()
        .split("\n")
        .every((line) => /no such (container|network|volume)/i.test(line))
    )
      return stdout;
    const said = stderr.trim().split("\n").at(-1) || "it gave no answer in time";
    const isAbsent =
      /current-context is not set/.test(said) ||
      (!process.env.DOCKER_HOST && /Is the docker daemon running|daemon is running/.test(said));
    throw new (isAbsent ? Absent : Unreadable)(`${program} failed: ${said}`);
  }
}

/** Each object is a file of its own, whose lines are those that the tool prints for it alone. */
const asNode = (object: unknown, file: string, firstLine = 1) =>
  parseJson(JSON.stringify(object, null, 4), file, firstLine).documents;

async function readDocker({ files, workloads }: Harvest): Promise<void> {
  const nodes: Node[] = [];
  for (const kind of ["container", "network", "volume"]) {
    const ids = (await output("docker", [kind, "ls", "--quiet", ...(kind === "container" ? ["--all"] : [])]))
      .split("\n")
      .filter(Boolean);
    for (let start = 0; start < ids.length; start += IDS_AT_ONCE) {
      for (const object of JSON.parse(
        await output("docker", [kind, "inspect", ...ids.slice(start, start + IDS_AT_ONCE)]),
      )) {
        const file = `docker:${kind}/${String(object.Name).replace(/^\//, "")}`;
        if (kind === "container") files.note(file, "read");
        nodes.push(...asNode(object, file, 2));
      }
    }
  }
  for (const workload of readInspected(nodes)) workloads.push(workload);
}

async function readCluster({ files, objects, onlyKubernetes }: Harvest, namespace?: string): Promise<void> {
  await output("kubectl", ["config", "current-context"]);
  const scope = namespace ? `--namespace=${namespace}` : "--all-namespaces";
  const get = async (kinds: string) => {
    for (const item of JSON.parse(
      await output("kubectl", ["get", kinds, scope, "--output=json", "--request-timeout=60s"]),
    ).items) {
      const file = `kubernetes:${[item.metadata.namespace, item.kind.toLowerCase(), item.metadata.name].filter(Boolean).join("/")}`;
      if (item.kind === "Pod") files.note(file, "read");
      files.attempt(file, () => objects.push(...asNode(item, file).flatMap((node) => objectsIn(node))));
    }
  };
  await get("pods");
  // Someone who may list only pods still hears about those.
  for (const kinds of onlyKubernetes ? [] : [NAMESPACED, CLUSTER_WIDE])
    await get(kinds).catch((error) => files.refuse("kubernetes:", error));
}

export async function readLive(
  which: true | "docker" | "kubernetes",
  namespace: string | undefined,
  harvest: Harvest,
): Promise<void> {
  const { files, onlyKubernetes } = harvest;
  const sources = which !== true ? [which] : onlyKubernetes || namespace ? ["kubernetes"] : ["docker", "kubernetes"];
  const absent = new Map<string, Absent>();
  for (const source of sources) {
    try {
      await (source === "docker" ? readDocker(harvest) : readCluster(harvest, namespace));
      files.note(`${source}:`, "read");
    } catch (error) {
      if (error instanceof Absent) absent.set(`${source}:`, error);
      else files.refuse(`${source}:`, error);
    }
  }
  for (const [path, { message }] of absent)
    files.note(path, absent.size === sources.length ? "unreadable" : "skipped", message);
}
