/** devcontainer.json, with its features and its Compose files. */
import { basename, dirname, join, relative } from "node:path";
import { beside, type Files, type Source, throughLinks } from "../files.ts";
import { Budget } from "../limits.ts";
import { newWorkload, type Place, Unreadable, type Workload } from "../model.ts";
import { addVariable } from "../secrets.ts";
import { parseJson } from "../syntax/json.ts";
import { Node } from "../syntax/tree.ts";
import { editorVariables } from "../values.ts";
import { readCommands } from "./commands.ts";
import { isDefaultName } from "./compose/index.ts";
import { Project } from "./compose/project.ts";
import { readServices } from "./compose/service.ts";
import { applyFlags, newEngine } from "./docker/flags.ts";
import * as docker from "./docker/settings.ts";
import { Shell } from "./shell/script.ts";

/** The official features, of which only those below ask anything of the container. */
const OFFICIAL = /^(ghcr\.io\/devcontainers\/features\/)?[\w-]+$/;

function addPublishedFeature(workload: Workload, reference: string, at: Place): void {
  const id = reference.toLowerCase().replace(/@.*|:[^/]*$/, "");
  const name = basename(id);
  if (/^(docker|podman)-in-(docker|podman)/.test(name)) workload.privileged = at;
  else if (/^(docker|podman)-(outside-of|from)-docker/.test(name)) docker.addEngineSocket(workload, at);
  else if (!OFFICIAL.test(id)) {
    workload.unknowns.push({ what: `What the feature ${name} asks of the container is unknown`, severity: "low", at });
  } else if (["go", "golang", "rust"].includes(name)) {
    // For their debuggers.
    workload.capabilities.push({ value: "SYS_PTRACE", at });
    workload.unconfined.push({ value: "seccomp", at });
  }
}

function addMount(workload: Workload, mount: docker.MountSpec, where: docker.Surroundings): void {
  docker.addMount(workload, { ...mount, source: throughLinks(where.directory, mount.source) }, workload.at.file);
}

/** The settings that a feature can make as well. */
function addShared(workload: Workload, settings: Node, where: docker.Surroundings): void {
  const privileged = settings.get("privileged");
  if (!docker.isOpen(workload, privileged.written, "Whether it is privileged", "high") && privileged.flag) {
    workload.privileged = privileged.at;
  }
  for (const { written } of settings.get("capAdd").items) docker.addCapability(workload, written);
  for (const { written } of settings.get("securityOpt").items) docker.addSecurityOption(workload, written, where);
  for (const mount of settings.get("mounts").items) {
    if (!mount.isMap) addMount(workload, docker.parseMount(mount.written), where);
    else {
      const { value: source, at } = mount.get("source").written;
      addMount(workload, { type: mount.get("type").text || "bind", source, target: "", readOnly: false, at }, where);
    }
  }
  for (const [name, value] of [...settings.get("containerEnv").entries, ...settings.get("remoteEnv").entries]) {
    if (value.exists) addVariable(workload, name, value.text, value.at);
  }
}

function addFeatures(
  workload: Workload,
  features: Node,
  directory: string,
  where: docker.Surroundings,
  seen: Set<string>,
): void {
  for (const [reference, { at, scalar }] of features.entries) {
    if (scalar === "false") continue;
    if (!reference.startsWith(".")) {
      addPublishedFeature(workload, reference, at);
      continue;
    }
    const path = join(directory, reference, "devcontainer-feature.json");
    if (seen.has(path)) continue;
    seen.add(path);
    where.files.attempt(at.file, () => {
      for (const feature of parseJson(where.files.referenced(path, where.tree, at), path).documents) {
        addShared(workload, feature.map(editorVariables), where);
        addFeatures(workload, feature.get("dependsOn"), directory, where, seen);
      }
    });
  }
}

export const looksLikeDevContainer = (document: Node) =>
  ["runArgs", "dockerComposeFile", "workspaceMount"].some((key) => document.peek(key).exists) ||
  (["image", "build"].some((key) => document.peek(key).exists) &&
    ["features", "remoteUser", "containerEnv", "capAdd"].some((key) => document.peek(key).exists));

/** Adds to `used` the Compose files that make no sense without it. */
export function readDevContainer(document: Node, { path, tree }: Source, files: Files, used: Set<string>): Workload[] {
  const config = document.map(editorVariables);
  const directory = dirname(path);
  const above = directory.split("/").lastIndexOf(".devcontainer");
  const workspace = above < 0 ? directory : join(directory, relative(directory.split("/").slice(above).join("/"), "."));
  const where = { files, tree, directory: workspace };
  let workload = newWorkload(config.get("name").text || "dev container", "docker", config.at);
  let others: Workload[] = [];

  const composeFiles = config
    .get("dockerComposeFile")
    .oneOrMore.map(({ text, at }) => ({ value: beside(directory, text), at }));
  const [first] = composeFiles;
  if (first) {
    const project = new Project({ files, tree, directory: dirname(first.value) }, first.at);
    const model = project.load(composeFiles);
    const services = model ? readServices(model, project) : new Map<string, Workload>();
    for (const name of project.used) if (!isDefaultName(name) || dirname(name) === directory) used.add(name);
    const own = services.get(config.get("service").text);
    if (!own)
      files.refuse(path, new Unreadable("its service is in none of its Compose files", config.get("service").at));
    workload = own ?? workload;
    others = [...services.values()].filter((service) => service !== own);
  }

  addShared(workload, config, where);
  addFeatures(workload, config.get("features"), directory, where, new Set());
  applyFlags(
    workload,
    config.get("runArgs").items.map((word) => word.written),
    newEngine(where, new Budget()),
  );
  docker.setUser(workload, config.get("remoteUser").or(config.get("containerUser")).written);
  // Having the project mounted is what a dev container is for.
  const mount = docker.parseMount(config.get("workspaceMount").written);
  if (mount.source !== ".") addMount(workload, mount, where);
  // Its other commands run inside.
  const onHost = new Shell(where);
  readCommands(new Node(config.at, new Map([["command", config.get("initializeCommand")]])), onHost);
  return [workload, ...others, ...onHost.workloads];
}
