/** The config.json of an OCI bundle. A runtime adds no guard of its own, so here whatever is left out is off. */
import { newWorkload, Unreadable, type Workload } from "../model.ts";
import { normalPath } from "../rules/mounts.ts";
import { addArguments, addAssignment } from "../secrets.ts";
import type { Node } from "../syntax/tree.ts";
import { addCapability, addMount, setLimit } from "./docker/settings.ts";

/** What an engine makes for each container, and binds in. */
const PER_CONTAINER = /\/[\da-f]{64}\/(userdata\/|mounts\/)?(resolv\.conf|hostname|hosts|shm|\.containerenv)$/;
/** Null, zero, random, the terminals and their like, which every container has. */
const USUAL_DEVICE = /^c (1:[35789]|5:[012]|136:\*|10:200) /;

function readDevices(workload: Workload, linux: Node): void {
  for (const device of linux.get("devices").items) workload.devices.push(device.get("path").written);
  let allowed: Workload["devices"] = [];
  for (const rule of linux.get("resources", "devices").items) {
    const [type, major, minor, access] = ["type", "major", "minor", "access"].map((key) =>
      rule.get(key).text.replace("-1", ""),
    );
    const value = `${type || "a"} ${major || "*"}:${minor || "*"} ${access || "rwm"}`;
    if (rule.get("allow").flag) allowed.push({ value, at: rule.at });
    else if (value === "a *:* rwm") allowed = [];
  }
  workload.devices = workload.devices.concat(
    allowed.filter(({ value }) => !USUAL_DEVICE.test(value) && !value.endsWith(" m")),
  );
}

export function readOci(document: Node): Workload {
  // Go reads JSON keys in any letter case.
  const config = document.map(
    (text) => text,
    (key) => key.toLowerCase(),
  );
  const [linux, process] = [config.get("linux"), config.get("process")];
  if (!linux.exists && ["windows", "solaris", "zos", "freebsd"].some((system) => config.get(system).exists)) {
    throw new Unreadable("only Linux bundles are audited", config.at);
  }
  const workload = newWorkload(config.get("hostname").text || "bundle", "oci", config.at);
  if (config.get("vm").exists) workload.tier = { value: "microvm", at: config.get("vm").at };

  const namespaces = new Map(linux.get("namespaces").items.map((entry) => [entry.get("type").text, entry]));
  for (const value of ["pid", "network", "ipc", "uts", "mount"] as const) {
    const path = namespaces.get(value)?.get("path");
    if (path && !path.text.startsWith("/proc/1/ns/")) continue;
    workload.hostNamespaces.push({ value, at: (path ?? linux.get("namespaces")).at });
  }
  // A new network namespace is empty, unless a hook wires it up.
  const network = namespaces.get("network");
  const isWired = ["prestart", "createruntime"].some((hook) => config.get("hooks", hook).items.length > 0);
  if (network) workload.egress = { value: isWired || network.get("path").text ? "open" : "none", at: network.at };

  const sets = process.get("capabilities");
  const held = (sets.isList ? [sets] : sets.children).flatMap((set) => set.items).toReversed();
  for (const [name, { at }] of new Map(held.map((capability) => [capability.text, capability]))) {
    // The list is whole, so it holds the one that engines grant unasked.
    if (name !== "CAP_NET_RAW") addCapability(workload, { value: name, at });
  }
  const action = linux.get("seccomp", "defaultaction");
  if (/^(SCMP_ACT_(ALLOW|LOG))?$/.test(action.text)) workload.unconfined.push({ value: "seccomp", at: action.at });
  const profile = process.get("apparmorprofile");
  if (profile.text === "unconfined") workload.unconfined.push({ value: "AppArmor", at: profile.at });

  const uid = process.get("user", "uid");
  const isMapped =
    namespaces.has("user") && linux.get("uidmappings").items.every((range) => Number(range.get("hostid").text) > 0);
  workload.user = { value: Number(uid.text) > 0 ? "other" : isMapped ? "mapped" : "root", at: uid.at };

  const root = config.get("root", "path");
  if (/^[/~]$/.test(normalPath(root.text)))
    workload.mounts.push({ source: root.text, readOnly: config.get("root", "readonly").flag ?? false, at: root.at });
  for (const mount of config.get("mounts").items) {
    const options = mount.get("options").texts;
    const { value: source, at } = mount.get("source").written;
    const isBind = mount.get("type").text === "bind" || options.some((option) => /^r?bind$/.test(option));
    const readOnly = options.findLast((option) => /^r?r[ow]$/.test(option))?.endsWith("o") ?? false;
    if ((!isBind && !source.startsWith("/dev/")) || PER_CONTAINER.test(source)) continue;
    addMount(workload, { type: "bind", source, target: "", readOnly, at }, "");
  }
  readDevices(workload, linux);

  for (const variable of process.get("env").items) addAssignment(workload, variable.written);
  addArguments(
    workload,
    process.get("args").items.map((word) => word.written),
  );
  setLimit(workload, "memory", linux.get("resources", "memory", "limit").text);
  setLimit(workload, "CPU", linux.get("resources", "cpu", "quota").text);
  setLimit(workload, "processes", linux.get("resources", "pids", "limit").text);
  return workload;
}
