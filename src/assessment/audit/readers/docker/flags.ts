/** The command line of `docker run`, which Podman and nerdctl share. */
import { throughLinks } from "../../files.ts";
import type { Budget } from "../../limits.ts";
import { type Namespace, newWorkload, type Workload, type Written } from "../../model.ts";
import { addArguments, addAssignment, splitAssignment } from "../../secrets.ts";
import { hasUnknown, startsUnknown, withoutStandIns } from "../../values.ts";
import { parseRawEnvFile } from "../compose/variables.ts";
import * as docker from "./settings.ts";

const words = (list: string) => new Set(list.trim().split(/\s+/));

/** Every other flag takes a value. */
const SWITCHES = words(`
  detach interactive tty publish-all quiet help init privileged read-only rm sig-proxy no-healthcheck oom-kill-disable
  disable-content-trust use-api-socket env-host http-proxy no-hosts no-hostname passwd read-only-tmpfs replace rmi rootfs
  tls-verify unsetenv-all debug tls tlsverify remote syslog noout internal attachable ipv6`);
const SHORT: Record<string, string> = {
  ...{ d: "detach", i: "interactive", t: "tty", P: "publish-all", q: "quiet", D: "debug", r: "remote" },
  ...{ e: "env", m: "memory", u: "user", v: "volume", o: "opt" },
};
const VERB = /^(run|create|container|network|volume)$/;
/** These tell that a program whose name is not known is an engine. */
const TELLING = /^--(privileged|cap-add|security-opt|pid|ipc)(=|$)|docker\.sock/;
/** Of the words in one command that look like an engine. */
const MOST_ENGINES = 8;
const NAMESPACES = { pid: "pid", ipc: "ipc", uts: "uts", userns: "user", cgroupns: "cgroup" } as const;

/** What the earlier commands of one file have made. */
export interface Engine extends docker.Surroundings {
  budget: Budget;
  containers: Map<string, Workload>;
  internalNetworks: Set<string>;
  volumeDevices: Map<string, Written>;
  /** What `-e NAME` would pass on, where the file sets it. */
  variable?(name: string): Written | undefined;
}

export function newEngine(where: docker.Surroundings, budget: Budget): Engine {
  return { ...where, budget, containers: new Map(), internalNetworks: new Set(), volumeDevices: new Map() };
}

class Flags {
  readonly #values = new Map<string, Written[]>();
  /** Words that stand where flags do, and whose value is not known. */
  readonly open: Written[] = [];
  readonly operands: Written[] = [];

  /** Flags end at the first operand, unless they may be `mixed`: after the image, they are the command's. */
  constructor(args: Written[], { mixed = false, beforeVerb = false } = {}) {
    let index = 0;
    for (let word = args[index++]; word; word = args[index++]) {
      const { value, at } = word;
      if (value === "--") break;
      if (!/^-./s.test(value) || hasUnknown(splitAssignment(value)[0].replace(/^-[^-].*/s, ""))) {
        if (mayBeFlags(value, index === args.length)) this.open.push(word);
        else if (this.operands.push(word) && !mixed) break;
        continue;
      }
      let [name, given] = splitAssignment(value.slice(2));
      for (let position = 1; !value.startsWith("--") && position < value.length; position++) {
        name = SHORT[value.charAt(position)] ?? value.charAt(position);
        const rest = value.slice(position + 1);
        if (SWITCHES.has(name) && !rest.startsWith("=")) continue;
        given = rest ? rest.replace(/^=/, "") : undefined;
        break;
      }
      // A switch that is newer than our list must not swallow the flag, or the verb, after it.
      const next = args[index]?.value ?? "";
      const isSwitch = SWITCHES.has(name) || /^-[-a-z]/i.test(next) || (beforeVerb && VERB.test(next));
      const taken = given !== undefined ? { value: given, at } : isSwitch ? { value: "true", at } : args[index++];
      const key = name === "net" ? "network" : name;
      if (taken && !this.#values.get(key)?.push(taken)) this.#values.set(key, [taken]);
    }
    this.operands = this.operands.concat(args.slice(index));
  }

  all(name: string): Written[] {
    return this.#values.get(name) ?? [];
  }

  /** For a flag of which the last one counts. */
  last(name: string): Written[] {
    return this.all(name).slice(-1);
  }

  on(name: string): Written[] {
    return this.last(name).filter(({ value }) => !/^(0|f|false)$/i.test(value));
  }
}

/** `docker run $X …`: X may hold the image, or flags. */
function mayBeFlags(word: string, isLast: boolean): boolean {
  if (word.startsWith("-") || /^\[options\]$|^\[?\.\.\.\]?$/i.test(word)) return word !== "-";
  if (!startsUnknown(word) || /[/:]/.test(withoutStandIns(word))) return false;
  if (/[@*]|ARGS|OPT|FLAGS/i.test(word)) return true;
  return !isLast && !/IMAGE|IMG|TAG|REPO|DIGEST/i.test(word);
}

function apply(workload: Workload, flags: Flags, engine: Engine): void {
  const { containers } = engine;
  const share = (namespace: Namespace, mode: Written) => {
    const other = /^container:(.*)/.exec(mode.value)?.[1];
    if (other === undefined) docker.setNamespace(workload, namespace, mode);
    else docker.joinNamespace(workload, namespace, containers.get(other), mode.at);
  };
  for (const word of flags.open) docker.isOpen(workload, word, "The list of flags", "high");
  for (const flag of flags.on("privileged")) {
    if (!docker.isOpen(workload, flag, "Whether it is privileged", "high")) workload.privileged = flag.at;
  }
  for (const { at } of flags.on("use-api-socket")) docker.addEngineSocket(workload, at);
  for (const flag of flags.all("cap-add")) docker.addCapability(workload, flag);
  for (const flag of flags.all("security-opt")) docker.addSecurityOption(workload, flag, engine);
  for (const flag of flags.last("runtime")) docker.setRuntime(workload, flag);
  for (const flag of flags.last("user")) docker.setUser(workload, flag);
  for (const [name, namespace] of Object.entries(NAMESPACES))
    for (const mode of flags.last(name)) share(namespace, mode);
  const networks = flags
    .all("network")
    .map(({ value, at }) => ({ value: /(?:^|,)name=([^,]*)/.exec(value)?.[1] ?? value, at }));
  docker.setNetworks(workload, networks, (name) => engine.internalNetworks.has(name));
  for (const network of networks) share("network", network);

  for (const mount of [...flags.all("volume").map(docker.parseVolume), ...flags.all("mount").map(docker.parseMount)]) {
    docker.addMount(
      workload,
      {
        ...mount,
        source: throughLinks(engine.directory, mount.source),
        device: mount.device ?? engine.volumeDevices.get(mount.source),
      },
      workload.at.file,
    );
  }
  for (const flag of flags.all("volumes-from")) {
    const donor = containers.get(flag.value.replace(/:r[ow]$/, ""));
    docker.inheritMounts(workload, donor, flag);
    engine.budget.spend(workload.mounts.length + workload.volumes.length, flag.at);
  }
  // Podman's --rootfs makes the operand a directory of the host.
  for (const { value, at } of flags.on("rootfs").flatMap(() => flags.operands.slice(0, 1))) {
    workload.mounts.push({ source: value.replace(/:.*/, ""), readOnly: value.endsWith(":O"), at });
  }
  for (const { value, at } of flags.all("device")) workload.devices.push({ value: value.replace(/:.*/, ""), at });
  for (const rule of flags.all("device-cgroup-rule")) workload.devices.push(rule);

  for (const flag of flags.all("env")) {
    const set = engine.variable?.(flag.value);
    addAssignment(workload, set && !hasUnknown(set.value) ? { value: `${flag.value}=${set.value}`, at: set.at } : flag);
  }
  for (const flag of flags.all("env-file")) docker.addEnvFile(workload, flag, engine, parseRawEnvFile);
  for (const { at } of flags.on("env-host"))
    workload.credentials.push({ name: "the host's environment", literal: false, at });
  for (const { at } of flags.all("secret")) workload.credentials.push({ name: "a Podman secret", literal: false, at });
  for (const [name, limit] of [
    ["memory", "memory"],
    ["cpus", "CPU"],
    ["cpu-quota", "CPU"],
    ["pids-limit", "processes"],
  ] as const) {
    for (const { value } of flags.last(name)) docker.setLimit(workload, limit, value);
  }
  if (flags.all("cpuset-cpus").length > 0) workload.limits.CPU = true;
}

/** For formats that hold only flags, such as a dev container's `runArgs`. */
export function applyFlags(workload: Workload, args: Written[], engine: Engine): void {
  const flags = new Flags(args, { mixed: true });
  for (const word of flags.operands.filter(({ value }) => startsUnknown(value))) flags.open.push(word);
  apply(workload, flags, engine);
}

function remember(kind: string, args: Written[], engine: Engine): void {
  const flags = new Flags(args, { mixed: true });
  const name = (flags.last("name")[0] ?? flags.operands.at(-1))?.value ?? "";
  if (kind === "network" && flags.on("internal").length > 0) engine.internalNetworks.add(name);
  const option = (key: string) => flags.all("opt").findLast(({ value }) => value.startsWith(`${key}=`));
  const written = kind === "volume" && option("device");
  const device =
    written && docker.hostDevice({ ...written, value: written.value.slice(7) }, option("type")?.value.slice(5) ?? "");
  if (device) engine.volumeDevices.set(name, device);
}

function isEngine(word: string): boolean {
  if (!startsUnknown(word)) return /(^|[/\\=@-])(docker|podman|nerdctl|finch)(-remote)?(\.exe)?$/.test(word);
  return !withoutStandIns(word) && /DOCKER|PODMAN|CONTAINER|ENGINE|RUNTIME/i.test(word) && !/COMPOSE/i.test(word);
}

/** The container that a command line would make, if it makes one. `sudo` and its like may come before the engine. */
export function readCommandLine(words: Written[], engine: Engine): Workload | undefined {
  const isTelling = words.some(({ value }) => TELLING.test(value));
  const starts = words.flatMap(({ value }, index) => {
    const next = words[index + 1]?.value ?? "";
    if (isEngine(value)) return next.startsWith("-") || VERB.test(next) || startsUnknown(next) ? index : [];
    return isTelling && startsUnknown(value) && /^(run|create)$/.test(next) ? index : [];
  });
  for (const start of starts.slice(0, MOST_ENGINES)) {
    const workload = readEngineCall(words.slice(start), engine);
    if (workload) return workload;
  }
  return undefined;
}

function readEngineCall([program, ...args]: Written[], engine: Engine): Workload | undefined {
  const global = new Flags(args, { beforeVerb: true });
  const [first, ...others] = global.operands;
  if (!program || !first) return undefined;
  if (/^(network|volume)$/.test(first.value) && others[0]?.value === "create")
    remember(first.value, others.slice(1), engine);
  const [verb, ...rest] = first.value === "container" ? others : global.operands;
  if (verb?.value !== "run" && verb?.value !== "create") return undefined;

  const flags = new Flags(rest);
  if (flags.on("help").length > 0 || rest.length === 0) return undefined;
  const [name] = flags.last("name");
  const [image] = flags.operands;
  const label = name?.value ?? (/^[^\s=]{1,200}$/.test(image?.value ?? "") ? image?.value : undefined);
  const workload = newWorkload(label ?? "container", "docker", program.at);
  if (program.value.includes("podman")) workload.limits.processes = true;
  for (const runtime of global.last("runtime")) docker.setRuntime(workload, runtime);
  apply(workload, flags, engine);
  addArguments(workload, flags.operands.slice(1));
  if (name) engine.containers.set(name.value, workload);
  return workload;
}
