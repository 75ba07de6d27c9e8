/** What a mount of the host's gives away, judged by its path alone. */
import { posix } from "node:path";
import type { Mount, Severity, Workload } from "../model.ts";
import { hasUnknown, startsUnknown, unknownsIn, withoutStandIns } from "../values.ts";
import type { Violation } from "./catalog.ts";

export const RUNTIME_SOCKET =
  /(^|\/)((docker|dockershim|cri-dockerd|containerd|crio|podman|buildkitd|balena(-engine)?|k3s|frakti)([.-][\w.-]{1,30})?\.sock(\.\w+)?|(lxd|incus)\/unix\.socket|libvirt-sock|pipe\/(docker\w*|containerd-containerd))$/i;
const HOLDS_SOCKET =
  /^\/(var|run(\/(containerd|crio|podman|docker|buildkit|libvirt|k3s(\/containerd)?|k0s|user(\/[^/]+(\/(podman|docker))?)?))?)?$|^~\/\.(docker\/(run|desktop)|colima(\/[^/.]+)?|rd|orbstack(\/run)?)$/;
const KEYS =
  /(^|\/)(\.(ssh|aws|azure|gnupg|kube|oci|password-store)(\/|$)|\.config\/(gcloud|gh|op)(\/|$)|\.(netrc|git-credentials|pgpass|vault-token|pypirc)$|id_(rsa|ed25519|ecdsa)$|ssh-(agent|auth)\.sock$)|^~\/\.(docker(\/config\.json)?|npmrc|config|(claude|codex|gemini)(\.json|\/(\.credentials|auth|oauth_creds)\.json)?|cargo\/credentials.*)$|^\/etc\/(shadow|ssh|kubernetes(\/pki.*|\/\w+\.conf)?|ssl\/private.*)$|^\/var\/lib\/kubelet(\/pki|\/pods)?$/;
const NOT_KEYS = /(known_hosts|authorized_keys|\.pub|\.(ssh|aws)\/config)$/;
/** To write here is to run code on the host, sooner or later. */
const SYSTEM =
  /^\/(etc|boot|s?bin|lib\w*|usr|proc|sys|run|var\/(spool|lib\/(docker|containerd|containers|kubelet)))(\/|$)|^\/(var(\/lib|\/log)?|dev|dev\/([shv]d|xvd|nvme|disk|mapper|k?mem).*)$|^~\/\.(\w*shrc|\w*profile|gitconfig|config(\/(systemd|autostart).*)?|local(\/bin)?|ssh.*)$/;
/** Even read-only, these give away other people's files and secrets. */
const EVERYTHING =
  /^(\/|~|\/(home|Users|etc|proc|dev|run|var(\/lib(\/(docker|containerd|containers|kubelet))?)?|mnt\/[a-z]))$/;
/** A socket works even when it is mounted read-only, and what listens on these starts programs. */
const SERVICE_MANAGER =
  /^\/run\/(systemd(\/private)?|dbus(\/system_bus_socket)?|user\/[^/]+\/(bus|systemd(\/private)?))$/;
const HARMLESS =
  /^\/(etc\/(localtime|timezone|os-release|machine-id|ssl\/certs.*|ca-certificates.*)|usr\/share\/(zoneinfo|ca-certificates|fonts).*)$/;

/** One spelling for each place: /var/run is /run, and anyone's home is `~`. */
export function normalPath(source: string): string {
  const slashed = source.replaceAll("\\", "/").replace(/^[a-z]:(?=\/|$)/i, "/");
  const path = posix
    .normalize(slashed.replace(/^~[^/]*/, "/home/user"))
    .replace(/(?<=.)\/$/, "")
    .replace(/^(\/proc\/(1|self)\/root|\/private|\/host_mnt)(\/|$)/, "/");
  // Far enough up, the project's own depth no longer matters.
  const rooted = path.replace(
    /^(\.\.\/){3,}\.\.$|^(\.\.\/){2,}(?=(etc|var|run|root|home|proc|sys|usr|boot)(\/|$))/,
    "/",
  );
  const normal = rooted.replace(/^\/var\/run(?=\/|$)/, "/run").replace(/^\/(root|(home|Users)\/[^/]+)(?=\/|$)/, "~");
  return /^[/~]|^\.\.?(\/|$)/.test(normal) || startsUnknown(normal) ? normal : `./${normal}`;
}

function weigh(path: string, readOnly: boolean): [Severity, string] {
  if (path.startsWith(".."))
    return ["medium", readOnly ? "read files beside the project" : "change files beside the project"];
  if (path.startsWith("."))
    return ["low", readOnly ? "read these project files" : "change project files that the host may later run"];
  if (HARMLESS.test(path) && readOnly) return ["low", "read it"];
  if (/^\/dev\/(null|zero|u?random)$/.test(path)) return ["low", "use it"];
  if (readOnly && SERVICE_MANAGER.test(path)) return ["high", "ask the host's service manager to run programs"];
  if (readOnly)
    return EVERYTHING.test(path) || KEYS.test(path)
      ? ["high", "read the host's secrets"]
      : ["medium", "read what the host keeps there"];
  if (EVERYTHING.test(path) || SYSTEM.test(path)) return ["critical", "change what the host runs"];
  if (/^\/dev\/(?!shm)/.test(path)) return ["high", "attack that device's driver in the host's kernel"];
  return [/^(\/var)?\/tmp\/(?!\.X11)./.test(path) ? "medium" : "high", "change the host's files"];
}

function* judge({ source, readOnly, at }: Mount): Generator<Violation> {
  const normal = normalPath(source);
  // A `..` does not cancel a variable, which may stand for any depth.
  const path = startsUnknown(source) && !startsUnknown(normal) ? source : normal;
  const isSocket = RUNTIME_SOCKET.test(path);
  if (isSocket || HOLDS_SOCKET.test(path)) {
    yield {
      rule: "runtime-socket",
      severity: "critical",
      at,
      message: `${source} ${isSocket ? "is" : "holds"} a container runtime's socket${readOnly ? ", which works even when mounted read-only" : ""}: an agent can start a privileged container and take over the host.`,
      fix: "Remove the mount, or the setting that adds it. If it must start containers, give it an engine of its own inside a VM.",
      scenario: "docker_socket",
      reach: "the host",
    };
    if (isSocket) return;
  }
  if (KEYS.test(path) && !NOT_KEYS.test(path)) {
    yield {
      rule: "mounted-credential",
      severity: "high",
      at,
      message: `${source} holds keys of the host's: an agent can act as their owner, wherever they work.`,
      fix: "Remove the mount, and have a gateway outside the sandbox attach a short-lived credential.",
      reach: `the keys in ${source}`,
    };
  }
  if (hasUnknown(path)) {
    const isWhole = /^[/~]*$|^(\/\.\.)+\/?$/.test(withoutStandIns(path));
    yield {
      rule: "unknown-value",
      severity: isWhole ? "high" : "medium",
      at,
      message: `The source of a mount depends on ${unknownsIn(path)}, whose value is unknown${isWhole ? ": it could be the runtime's socket, or /" : ""}.`,
      fix: "Give the variable a default or a value in the audited files, or write the path out.",
    };
    if (startsUnknown(path)) return;
  }
  const [severity, effect] = weigh(path, readOnly);
  const isOutside = !path.startsWith(".");
  yield {
    rule: "host-path",
    severity,
    at,
    message: `The host's ${source} is mounted ${readOnly ? "read-only" : "writable"}: an agent can ${effect}.`,
    fix: readOnly
      ? "Mount only the files that it needs, or copy them in."
      : "Use a volume or a copy, or mount the narrowest path read-only.",
    scenario: isOutside && !readOnly && severity !== "low" ? "hostpath_etc" : undefined,
    reach: severity === "critical" ? "the host" : isOutside ? `${source}${readOnly ? " (read)" : ""}` : "project files",
  };
}

export function* mounts(workload: Workload): Generator<Violation> {
  for (const mount of workload.mounts) yield* judge(mount);
}
