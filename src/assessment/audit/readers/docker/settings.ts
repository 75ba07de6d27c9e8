/** Docker's settings, which its command line, Compose, dev containers and `docker inspect` all spell alike. */
import { isAbsolute, join } from "node:path";
import { asUnreadable, type Files } from "../../files.ts";
import type { Confinement, Limit, Mount, Namespace, Place, Severity, Volume, Workload, Written } from "../../model.ts";
import { addVariable, splitAssignment } from "../../secrets.ts";
import { hasConcealed, hasUnknown, startsUnknown, unknownsIn, withoutStandIns } from "../../values.ts";

/** Where the files that a setting names are looked for. */
export interface Surroundings {
  files: Files;
  tree: string;
  directory: string;
}

/** Notes a value that the files leave open, and says whether this is one. */
export function isOpen(workload: Workload, { value, at }: Written, setting: string, severity: Severity): boolean {
  if (!hasUnknown(value) && !hasConcealed(value)) return false;
  workload.unknowns.push({ what: `${setting} depends on ${unknownsIn(value)}, whose value is unknown`, severity, at });
  return true;
}

export function addCapability(workload: Workload, written: Written): void {
  if (isOpen(workload, written, "An added capability", "high")) return;
  // A shell makes two flags of --cap-add={A,B}.
  for (const name of written.value
    .toUpperCase()
    .split(/[\s,{}]+/)
    .filter(Boolean)) {
    workload.capabilities.push({ value: name.replace(/^CAP_/, ""), at: written.at });
  }
}

export function setNamespace(workload: Workload, namespace: Namespace, mode: Written): void {
  if (isOpen(workload, mode, `The ${namespace} namespace`, /^[\w:]/.test(mode.value) ? "low" : "high")) return;
  if (/^(host|ns:\/proc\/1\/ns\/\w+)$/i.test(mode.value))
    workload.hostNamespaces.push({ value: namespace, at: mode.at });
}

/** `isInternal` knows the networks that have no route out. */
export function setNetworks(workload: Workload, networks: Written[], isInternal: (name: string) => boolean): void {
  const open = networks.find(({ value }) => value !== "none" && !isInternal(value));
  const [first] = networks;
  if (open) workload.egress = { value: "open", at: open.at };
  else if (first) workload.egress = { value: first.value === "none" ? "none" : "restricted", at: first.at };
}

export function setRuntime(workload: Workload, { value, at }: Written): void {
  const name = withoutStandIns(value);
  if (/runsc|gvisor/i.test(name)) workload.tier = { value: "gvisor", at };
  else if (/kata|firecracker|krun/i.test(name)) workload.tier = { value: "microvm", at };
  else if (/wasm|\bspin\b/i.test(name)) workload.tier = { value: "wasm", at };
  else if (value) workload.tier = { value: "container", at };
}

export function setUser(workload: Workload, { value, at }: Written): void {
  if (value) workload.user = { value: /^(root|\+?0+)?(:|$)/.test(value) ? "root" : "other", at };
}

/** Zero and -1 both mean no limit. */
export function setLimit(workload: Workload, limit: Limit, value: string): void {
  if (value) workload.limits[limit] = hasUnknown(value) || Number.parseFloat(value) > 0;
}

/** The text of a file that a setting names. One that is not there is common, and leaves only that setting open. */
function readBeside(workload: Workload, { value, at }: Written, where: Surroundings, setting: string) {
  const path = isAbsolute(value) ? value : join(where.directory, value);
  try {
    if (!isOpen(workload, { value, at }, setting, "medium"))
      return { path, text: where.files.referenced(path, where.tree, at) };
  } catch (error) {
    workload.unknowns.push({ what: `${setting} is unknown: ${asUnreadable(error).message}`, severity: "medium", at });
  }
  return undefined;
}

export function addEnvFile(
  workload: Workload,
  file: Written,
  where: Surroundings,
  parse: (text: string, file: string) => Map<string, Written<string | undefined>>,
  overridden = new Set<string>(),
): void {
  const { path = "", text = "" } = readBeside(workload, file, where, "Part of the environment") ?? {};
  for (const [name, { value, at }] of parse(text, path)) {
    if (!overridden.has(name)) addVariable(workload, name, value, at);
  }
}

export function addSecurityOption(workload: Workload, option: Written, where?: Surroundings): void {
  const [, key = "", value = ""] = /^([\w-]+)[=:](.*)$/s.exec(option.value) ?? [];
  const off = (what: Confinement) => void workload.unconfined.push({ value: what, at: option.at });
  if (key === "no-new-privileges" || isOpen(workload, option, "A security option", "high")) return;
  if (key === "apparmor" && value === "unconfined") off("AppArmor");
  if (option.value === "disable" || (key === "label" && /^(disable|type[:=](spc|unconfined)_t)$/.test(value)))
    off("SELinux");
  if ((key === "systempaths" && value === "unconfined") || key === "unmask") off("masked paths");
  if (key === "seccomp" && value === "unconfined") off("seccomp");
  if (key !== "seccomp" || value === "builtin" || value === "unconfined") return;
  const profile = value.startsWith("{")
    ? value
    : where && readBeside(workload, { value, at: option.at }, where, "The seccomp profile")?.text;
  if (/"defaultAction"\s*:\s*"SCMP_ACT_(ALLOW|LOG)"/i.test(profile ?? "")) off("seccomp");
}

/** A mount as written: of a host path, or of a named volume, which its driver's options can make a host path too. */
export interface MountSpec {
  type: string;
  source: string;
  target: string;
  readOnly: boolean;
  device?: Written;
  at: Place;
}

export const isPath = (source: string) => /^([./~\\]|[a-z]:)/i.test(source) || startsUnknown(source);

/** `[SOURCE:]TARGET[:OPTIONS]` */
export function parseVolume({ value, at }: Written): MountSpec {
  const drive = /^[a-z]:[\\/][^:]*:(?=[/\\]|[a-z]:)/i.test(value) ? value.slice(0, 2) : "";
  const [first = "", target, ...options] = value.slice(drive.length).split(":");
  // One variable can hold both halves.
  if (target === undefined && !startsUnknown(first))
    return { type: "volume", source: "", target: first, readOnly: false, at };
  const source = drive + first;
  const readOnly = /(^|,)(ro|O)(,|$)/.test(options.at(-1) ?? "");
  return { type: isPath(source) ? "bind" : "volume", source, target: target ?? first, readOnly, at };
}

/** The local driver hands its options to mount(2), so a device that is a path is a path of the host. */
export const hostDevice = (device: Written, type: string) =>
  isPath(device.value) && !/^(nfs|cifs|smb|tmpfs)/.test(type) ? device : undefined;

/** `type=bind,source=/a,target=/b,readonly` */
export function parseMount({ value, at }: Written): MountSpec {
  const fields = new Map<string, string>();
  for (const field of value.match(/"[^"]*"|[^,]+/g) ?? []) {
    const [key, text = "true"] = splitAssignment(field.replace(/^"|"$/g, "").trim());
    const [name, inner = ""] = key.toLowerCase() === "volume-opt" ? splitAssignment(text) : [];
    if (name) fields.set(`opt.${name}`, inner);
    else fields.set(key.toLowerCase().replace(/^src$/, "source").replace(/^ro$/, "readonly"), text);
  }
  const source = fields.get("source") ?? (startsUnknown(value) ? value : "");
  const type = fields.get("type")?.toLowerCase() ?? (isPath(source) ? "bind" : "volume");
  return {
    type: hasUnknown(type) ? "bind" : type,
    source,
    target: fields.get("target") ?? fields.get("dst") ?? fields.get("destination") ?? "",
    readOnly: /^(1|t|true)$/i.test(fields.get("readonly") ?? ""),
    device: hostDevice({ value: fields.get("opt.device") ?? "", at }, fields.get("opt.type") ?? ""),
    at,
  };
}

/** Volumes of one name are one volume within a `scope`. */
export function addMount(workload: Workload, { type, source, readOnly, device, at }: MountSpec, scope: string): void {
  if (device) workload.mounts.push({ source: device.value, readOnly, at: device.at });
  else if (!source) return;
  else if (["bind", "npipe", "glob"].includes(type)) {
    workload.mounts.push({ source: isPath(source) ? source : `./${source}`, readOnly, at });
  } else if (type === "volume") workload.volumes.push({ id: `${scope}:${source}`, name: source, readOnly, at });
}

export function addEngineSocket(workload: Workload, at: Place): void {
  workload.mounts.push({ source: "/var/run/docker.sock", readOnly: false, at });
}

/** `--volumes-from`, where `donor` is the container that it names, if that is known. */
export function inheritMounts(workload: Workload, donor: Workload | undefined, { value, at }: Written): void {
  if (!donor) {
    workload.unknowns.push({
      what: "The mounts that it takes from another container are unknown",
      severity: "high",
      at,
    });
    return;
  }
  const joined = <Item extends Mount | Volume>(own: Item[], given: Item[]) => {
    const all = [...own, ...given.map((item) => ({ ...item, readOnly: item.readOnly || value.endsWith(":ro") }))];
    return [...new Map(all.map((item) => [JSON.stringify(item), item])).values()];
  };
  workload.mounts = joined(workload.mounts, donor.mounts);
  workload.volumes = joined(workload.volumes, donor.volumes);
}

/** `--pid container:NAME` and its like. */
export function joinNamespace(workload: Workload, namespace: Namespace, donor: Workload | undefined, at: Place): void {
  if (!donor) {
    workload.unknowns.push({
      what: `The container whose ${namespace} namespace it joins is unknown`,
      severity: "medium",
      at,
    });
    return;
  }
  if (donor.hostNamespaces.some(({ value }) => value === namespace))
    workload.hostNamespaces.push({ value: namespace, at });
  if (namespace === "network") workload.egress = donor.egress;
}
