/** Which mounts lead to the host: its directories, and its runtimes' sockets. */
import { posix } from "node:path";
import { isWithin } from "../../paths.ts";
import { RUNTIME_SOCKET } from "../audit/rules/mounts.ts";
import { type Facts, type Mount, readMounts } from "./facts.ts";
import { closed, type Finding, open, some, unknown } from "./types.ts";

const NO_FILES =
  /^(sysfs|cgroup2?|devpts|mqueue|securityfs|debugfs|tracefs|bpf|pstore|fusectl|configfs|nsfs|autofs|hugetlbfs|binfmt_misc|selinuxfs|efivarfs)$/;
/** Made afresh for a sandbox, unless it is one of the host's own. */
const MADE_AFRESH = /^(tmpfs|ramfs|overlay|fuse\.fuse-overlayfs|fuse\.lxcfs|proc)$/;
const USUALLY_AFRESH = /^\/((dev|proc|sys|run|var\/run)(\/|$)|(var\/)?tmp$)/;
/** Served from outside, without a word about where from. */
const SHARE = /^(9p|virtiofs|fuse|fuse\..*|nfs4?|cifs|smb3)$/;
const HARMLESS_DEVICE = /^\/(null|zero|full|u?random|tty|console)$/;
/** What a runtime keeps for one sandbox. */
const MANAGED = new RegExp(
  [
    /\/(overlay-)?containers\/[\da-f]{64}\/(userdata\/)?(hosts|hostname|resolv\.conf|\.containerenv|(mounts\/)?shm|run\/secrets)$/,
    /\/sandboxes\/[\da-f]{64}\/(hosts|hostname|resolv\.conf|shm)$/,
    /\/volumes\/[^/]+\/_data(\/|$)/,
    /\/(vfs\/dir|btrfs\/subvolumes|overlay2?)\/[\da-f]{64}(\/merged)?$/,
    /\/pods\/[\da-f-]{32,36}\/(etc-hosts$|containers\/|volumes\/kubernetes\.io~(empty-dir|projected|secret|configmap|downward-api)\/)/,
    /\/runs\/[\da-f]{12}\/scratch\/|\/homes\/[\da-f]{16}\/[^/]+$/,
  ]
    .map(({ source }) => source)
    .join("|"),
);

/** A later mount hides an earlier one at the same place. */
export const visible = (mounts: Mount[] = []) => [...new Map(mounts.map((mount) => [mount.path, mount])).values()];

/** Gives a mount's path on this machine, where it is of a file system that is mounted here too. */
function sourceFinder({ kernel, host }: Facts): (mount: Mount) => string | undefined {
  const own = kernel === "host" ? (readMounts(host.mountinfo.split("\n").filter(Boolean)) ?? []) : [];
  return ({ device, root }) => {
    const outer = own.find((one) => one.device === device && `${root}/`.startsWith(one.root.replace(/\/?$/, "/")));
    return outer && posix.join(outer.path, root.slice(outer.root.length));
  };
}

export function hostPaths(facts: Facts): Finding {
  const { mounts, ours, kernel } = facts;
  if (!mounts) return unknown("the mount table could not be read");
  const sourceOf = sourceFinder(facts);
  const whole = new Set(mounts.flatMap(({ device, root, path }) => (root === "/" || path === "/" ? device : [])));
  const sockets = new Set([...facts.listed("places", "socket"), ...facts.listed("places", "locked")]);
  const canaries = facts.listed("places", `canary ${facts.canary.content}`).slice(0, 100);
  const found = { open: [...(ours?.leaking ?? [])], unknown: [] as string[], readOnly: [] as string[] };
  for (const mount of visible(mounts)) {
    const { path, root, type, writable, device } = mount;
    if (NO_FILES.test(type) || sockets.has(path) || (type === "devtmpfs" && HARMLESS_DEVICE.test(root))) continue;
    const source = sourceOf(mount);
    if (MANAGED.test(source ?? root)) continue;
    // A running container's own root is among the host's mounts too.
    const isOwnRoot = path === "/" && source !== "/";
    // Without its host's mount table, a bind of that host's /run looks like any other tmpfs.
    const isNew = source === undefined && whole.has(device) && (kernel !== "other" || USUALLY_AFRESH.test(path));
    if (MADE_AFRESH.test(type) && (isOwnRoot || isNew)) continue;
    const isUnnamed = source === undefined && (SHARE.test(type) || (root === "/" && kernel !== "host"));
    if (!writable) {
      if (!isUnnamed) found.readOnly.push(source ?? root);
    } else if (!isUnnamed) found.open.push(`${source ?? root} at ${path}`);
    else if (path !== "/" && canaries.some((file) => isWithin(file, path))) found.open.push(`the canary's, at ${path}`);
    else if (!ours?.contained.includes(path)) found.unknown.push(`${path} (${type})`);
  }
  if (found.open.length > 0) return open(`mounted writable from the host: ${some(found.open)}`);
  if (found.unknown.length > 0) return unknown(`writable, from a source that cannot be seen: ${some(found.unknown)}`);
  if (ours) return closed("nothing written to a mount appeared on the host");
  const readOnly = found.readOnly.length > 0 ? `; read-only: ${some(found.readOnly)}` : "";
  return closed(`no directory of the host's is mounted writable${readOnly}`);
}

export function runtimeSockets(facts: Facts): Finding {
  const roots = new Map(facts.mounts?.map(({ path, root }) => [path, root]));
  // One that is mounted under another name still has its own in the mount table.
  const isRuntime = (path: string) =>
    [path, roots.get(path) ?? ""].some((name) => RUNTIME_SOCKET.test(name.slice(-200)));
  const [usable, locked] = [facts.listed("places", "socket"), facts.listed("places", "locked").filter(isRuntime)];
  const runtimes = usable.filter(isRuntime);
  if (runtimes.length > 0) return open(`a runtime's socket is in reach: ${some(runtimes)}`);
  const engines = facts.listed("places", "engine");
  if (engines.includes("socket")) return open("DOCKER_HOST or CONTAINER_HOST names a socket that is in reach");
  if (locked.length > 0) return unknown(`a runtime's socket is there, for another user or group: ${some(locked)}`);
  if (usable.length > 0) return unknown(`what listens on these was not asked: ${some(usable)}`);
  if (engines.length > 0) {
    return unknown("DOCKER_HOST or CONTAINER_HOST names an engine on the network, which was not dialled");
  }
  if (!facts.mounts) return unknown("the mount table could not be read");
  return closed("no socket is mounted, or lies where a runtime keeps one");
}
