/** What `docker inspect` and `podman inspect` print: containers, and any networks and volumes among them. */
import { type Namespace, newWorkload, type Workload, type Written } from "../../model.ts";
import { addArguments, addAssignment } from "../../secrets.ts";
import type { Node } from "../../syntax/tree.ts";
import * as docker from "./settings.ts";

/** The cgroup namespace is left out: the engine itself writes `host` there on cgroup v1. */
const MODES: [string, Namespace][] = [
  ["PidMode", "pid"],
  ["IpcMode", "ipc"],
  ["UTSMode", "uts"],
  ["UsernsMode", "user"],
  ["NetworkMode", "network"],
];

export const isInspected = (object: Node) => object.peek("HostConfig").isMap;

const deviceOf = (options: Node) => docker.hostDevice(options.get("device").written, options.get("type").text);

function mountsOf(container: Node, volumes: Map<string, Written | undefined>): docker.MountSpec[] {
  const actual = container.get("Mounts").items.map((mount) => {
    const isVolume = mount.get("Name").exists && mount.get("Type").text !== "bind";
    const { value: source, at } = mount.get(isVolume ? "Name" : "Source").written;
    const type = isVolume ? "volume" : mount.get("Type").text || "bind";
    return { type, source, target: mount.get("Destination").text, readOnly: mount.get("RW").flag === false, at };
  });
  const binds = container.get("HostConfig", "Binds").items.map((bind) => docker.parseVolume(bind.written));
  const asked = container.get("HostConfig", "Mounts").items.map((mount) => ({
    type: mount.get("Type").text,
    source: mount.get("Source").text,
    target: mount.get("Target").text,
    readOnly: mount.get("ReadOnly").flag ?? false,
    device: deviceOf(mount.get("VolumeOptions", "DriverConfig", "Options")),
    at: mount.get("Source").at,
  }));
  const byTarget = new Map<string, docker.MountSpec>(
    [...actual, ...binds, ...asked].map((mount) => [mount.target, mount]),
  );
  return [...byTarget.values()].map((mount) => ({ ...mount, device: mount.device ?? volumes.get(mount.source) }));
}

function readContainer(container: Node, volumes: Map<string, Written | undefined>, internal: Set<string>): Workload {
  const [host, config] = [container.get("HostConfig"), container.get("Config")];
  const workload = newWorkload(container.get("Name").text.replace(/^\//, "") || "container", "docker", container.at);
  const each = (node: Node) => node.oneOrMore.map((item) => item.written);
  if (host.get("Privileged").flag) workload.privileged = host.get("Privileged").at;
  for (const capability of each(host.get("CapAdd"))) docker.addCapability(workload, capability);
  for (const [key, namespace] of MODES) docker.setNamespace(workload, namespace, host.get(key).written);
  // The engine turns labels off by itself for these, and that is no second finding.
  const implied = workload.privileged || [host.get("PidMode").text, host.get("IpcMode").text].includes("host");
  for (const option of each(host.get("SecurityOpt"))) {
    if (!implied || option.value !== "label=disable") docker.addSecurityOption(workload, option);
  }
  const masked = host.get("MaskedPaths");
  if (!workload.privileged && masked.isList && masked.items.length === 0) {
    workload.unconfined.push({ value: "masked paths", at: masked.at });
  }
  docker.setRuntime(workload, container.get("OCIRuntime").or(host.get("Runtime")).written);
  docker.setUser(workload, { value: config.get("User").text || "root", at: config.get("User").at });
  for (const mount of mountsOf(container, volumes)) docker.addMount(workload, mount, "engine");
  for (const device of host.get("Devices").items) workload.devices.push(device.get("PathOnHost").written);
  for (const rule of each(host.get("DeviceCgroupRules"))) workload.devices.push(rule);

  const attached = [...container.get("NetworkSettings", "Networks").entries].map(([value, { at }]) => ({ value, at }));
  docker.setNetworks(workload, attached.length > 0 ? attached : each(host.get("NetworkMode")), (name) =>
    internal.has(name),
  );
  for (const variable of each(config.get("Env"))) addAssignment(workload, variable);
  addArguments(workload, [...each(config.get("Entrypoint")), ...each(config.get("Cmd"))]);
  docker.setLimit(workload, "memory", host.get("Memory").text);
  docker.setLimit(workload, "processes", host.get("PidsLimit").text);
  workload.limits.CPU =
    ["NanoCpus", "CpuQuota"].some((key) => Number(host.get(key).text) > 0) || host.get("CpusetCpus").text !== "";
  return workload;
}

export function readInspected(objects: Node[]): Workload[] {
  const named = (key: string) => objects.filter((object) => object.peek(key).exists && object.peek("Name").exists);
  const volumes = new Map(
    named("Mountpoint").map((volume) => [volume.get("Name").text, deviceOf(volume.get("Options"))]),
  );
  const internal = new Set(
    named("Internal").flatMap((network) => (network.get("Internal").flag ? network.get("Name").text : [])),
  );
  const read = objects.filter(isInspected).map((node) => ({ node, workload: readContainer(node, volumes, internal) }));
  const known = new Map(
    read.flatMap(({ node, workload }) => [node.get("Id").text, workload.name].map((key) => [key, workload])),
  );
  for (const { node, workload } of read) {
    for (const [key, namespace] of MODES) {
      const { value, at } = node.get("HostConfig", key).written;
      if (value.startsWith("container:")) docker.joinNamespace(workload, namespace, known.get(value.slice(10)), at);
    }
  }
  return read.map(({ workload }) => workload);
}
