/** The services of a loaded project, as workloads. Those behind a profile count too: someone will start them. */
import { join } from "node:path";
import { isPresent, throughLinks } from "../../files.ts";
import { type Namespace, newWorkload, type Workload } from "../../model.ts";
import { addArguments, addVariable } from "../../secrets.ts";
import type { Node } from "../../syntax/tree.ts";
import * as docker from "../docker/settings.ts";
import type { Project } from "./project.ts";
import { parseEnvFile, parseRawEnvFile } from "./variables.ts";

const MODES: [string, Namespace][] = [
  ["pid", "pid"],
  ["ipc", "ipc"],
  ["uts", "uts"],
  ["userns_mode", "user"],
  ["cgroup", "cgroup"],
  ["network_mode", "network"],
];

/** Of several entries with one key, the last counts. */
const lastOfEach = (items: Node[], keyOf: (item: Node) => string) => [
  ...new Map(items.map((item) => [keyOf(item), item])).values(),
];

const isSurely = (node: Node) => /^(true|yes|y|on)$/i.test(node.text);

function readStorage(workload: Workload, service: Node, model: Node, { directory }: docker.Surroundings): void {
  for (const volume of lastOfEach(service.get("volumes").items, (item) => item.get("target").text.replace(/\/$/, ""))) {
    const { value: source, at } = volume.get("source").written;
    const type = volume.get("type").text;
    const definition = model.get("volumes", source);
    const options = definition.get("driver_opts");
    const device =
      type === "volume" ? docker.hostDevice(options.get("device").written, options.get("type").text) : undefined;
    const mount = {
      type: docker.isPath(type) ? "bind" : type,
      target: "",
      readOnly: isSurely(volume.get("read_only")),
      device,
      at,
    };
    docker.addMount(workload, { ...mount, source: throughLinks(directory, source) }, directory);
  }
  for (const kind of ["secrets", "configs"]) {
    for (const use of service.get(kind).items) {
      const name = (use.isMap ? use.get("source") : use).text;
      const { value, at } = model.get(kind, name, "file").written;
      if (kind === "secrets") workload.credentials.push({ name: `the secret ${name}`, literal: false, at: use.at });
      // Each is a bind underneath, which matters once it reaches outside the project.
      const source = throughLinks(directory, value);
      if (/^([/~]|\.\.\/)/.test(source)) workload.mounts.push({ source, readOnly: true, at });
    }
  }
  const hostSide = (device: Node) => (device.isMap ? device.get("source").text : device.text.replace(/:.*/, ""));
  for (const device of service.get("devices").items) workload.devices.push({ value: hostSide(device), at: device.at });
  for (const rule of service.get("device_cgroup_rules").items) workload.devices.push(rule.written);
}

function readEnvironment(workload: Workload, service: Node, { where, variables }: Project): void {
  const { entries } = service.get("environment");
  for (const [name, value] of entries) if (value.exists) addVariable(workload, name, value.text, value.at);
  for (const file of service.get("env_file").items) {
    const path = file.get("path").written;
    const isOptional = /^(false|no|n|off)$/i.test(file.get("required").text);
    const parse =
      file.get("format").text === "raw"
        ? parseRawEnvFile
        : (text: string, name: string) => parseEnvFile(text, name, variables);
    if (!isOptional || isPresent(join(where.directory, path.value)))
      docker.addEnvFile(workload, path, where, parse, new Set(entries.keys()));
  }
  const wordsOf = (node: Node) =>
    (node.isList ? node.texts : node.text.split(/\s+/)).map((value) => ({ value, at: node.at }));
  addArguments(workload, [...wordsOf(service.get("entrypoint")), ...wordsOf(service.get("command"))]);
}

function readService(name: string, service: Node, model: Node, project: Project): Workload {
  const { where } = project;
  const workload = newWorkload(name, "compose", service.at);
  const isOn = (node: Node, setting: string) => !docker.isOpen(workload, node.written, setting, "high") && node.flag;
  const hooks = ["pre_start", "post_start", "pre_stop"].flatMap((key) => service.get(key).items);
  for (const flag of [...hooks, service].map((node) => node.get("privileged"))) {
    if (isOn(flag, "Whether it is privileged")) workload.privileged = flag.at;
  }
  const socket = service.get("use_api_socket");
  if (isOn(socket, "Whether it gets the engine's socket")) docker.addEngineSocket(workload, socket.at);
  for (const { written } of service.get("cap_add").items) docker.addCapability(workload, written);
  for (const { written } of service.get("security_opt").items) docker.addSecurityOption(workload, written, where);
  for (const [key, namespace] of MODES) docker.setNamespace(workload, namespace, service.get(key).written);
  docker.setRuntime(workload, service.get("runtime").written);
  docker.setUser(workload, service.get("user").written);

  const mode = service.get("network_mode");
  const attached = [...service.get("networks").entries].flatMap(([value, { at, exists }]) =>
    exists ? { value, at } : [],
  );
  const networks = attached.length > 0 ? attached : [{ value: "default", at: service.at }];
  const isInternal = (network: string) => !mode.text && isSurely(model.get("networks", network, "internal"));
  docker.setNetworks(workload, mode.text ? [mode.written] : networks, isInternal);
  for (const { value, at } of mode.text ? [] : networks) {
    const network = model.get("networks", value);
    const actual = network.peek("external", "name").or(network.get("name")).text || value;
    if (actual === "host" && network.get("external").exists) workload.hostNamespaces.push({ value: "network", at });
  }

  readStorage(workload, service, model, where);
  readEnvironment(workload, service, project);
  const limits = service.get("deploy", "resources", "limits");
  docker.setLimit(workload, "memory", limits.get("memory").or(service.get("mem_limit")).text);
  docker.setLimit(workload, "CPU", limits.get("cpus").or(service.get("cpus")).or(service.get("cpu_quota")).text);
  docker.setLimit(workload, "processes", limits.get("pids").or(service.get("pids_limit")).text);
  if (service.get("cpuset").text) workload.limits.CPU = true;
  return workload;
}

export function readServices(model: Node, project: Project): Map<string, Workload> {
  const { where, budget } = project;
  const services = model.get("services").entries;
  const done = new Map<string, Workload | undefined>();

  function resolve(name: string, depth: number): Workload | undefined {
    const service = services.get(name);
    if (done.has(name) || !service?.exists || depth > 100) return done.get(name);
    done.set(name, undefined);
    return where.files.attempt(service.at.file, () => {
      const workload = readService(name, service, model, project);
      done.set(name, workload);
      for (const [key, namespace] of MODES) {
        const [, kind, other = ""] = /^(service|container):(.*)/.exec(service.get(key).text) ?? [];
        if (kind)
          docker.joinNamespace(
            workload,
            namespace,
            kind === "service" ? resolve(other, depth + 1) : undefined,
            service.get(key).at,
          );
      }
      for (const { written } of service.get("volumes_from").items) {
        docker.inheritMounts(workload, resolve(written.value.replace(/^service:|:r[ow]$/g, ""), depth + 1), written);
        budget.spend(workload.mounts.length + workload.volumes.length, written.at);
      }
      budget.spend(workload.credentials.length, service.at);
      // Its provider is a program that Compose runs on the host, and no container.
      const provider = service.get("provider");
      if (provider.exists) {
        workload.fragment = true;
        workload.unknowns.push({
          what: "What its provider runs on the host is unknown",
          severity: "medium",
          at: provider.at,
        });
      }
      return workload;
    });
  }
  return new Map(
    [...services.keys()].flatMap((name) =>
      [resolve(name, 0) ?? []].flat().map((workload) => [name, workload] as const),
    ),
  );
}
