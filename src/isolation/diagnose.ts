/** Turns what the helper or the engine printed into a cause, and the least change that removes it. */
import { existsSync, readFileSync } from "node:fs";
import { CofferdamError } from "../errors.ts";
import { HELPER_PATH, stateDirectory } from "../paths.ts";
import { printable, shellWord } from "../text.ts";

/** What matters about the machine. */
export interface Surroundings {
  /** A file below /proc/sys, or undefined. */
  sysctl(name: string): string | undefined;
  inContainer: boolean;
}

function observe(): Surroundings {
  const read = (path: string) => (existsSync(path) ? readFileSync(path, "utf8").trim() : undefined);
  return {
    sysctl: (name) => read(`/proc/sys/${name.replaceAll(".", "/")}`),
    inContainer: ["/.dockerenv", "/run/.containerenv"].some(existsSync) || "KUBERNETES_SERVICE_HOST" in process.env,
  };
}

const DOCKER_FIX =
  "Start it with volumes for the workspace and for COFFERDAM_HOME, and with: " +
  "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined" +
  "\n  For gVisor, or as root, add: --cap-add SYS_ADMIN";

function appArmorFix(): string {
  const profile = `abi <abi/4.0>, profile cofferdam "${HELPER_PATH}" flags=(unconfined) { userns, }`;
  const install = "sudo tee /etc/apparmor.d/cofferdam && sudo apparmor_parser -r /etc/apparmor.d/cofferdam";
  return `Exempt Cofferdam's helper alone: echo ${shellWord(profile)} | ${install}`;
}

function namespaceAdvice(text: string, { sysctl, inContainer }: Surroundings): string[] | undefined {
  const exhausted = /(user namespace|create a .*namespace).*No space left/.test(text);
  if (exhausted) {
    const kinds = ["user", "mnt", "net", "pid", "ipc", "uts", "cgroup"];
    const setting = `user.max_${kinds.find((kind) => sysctl(`user.max_${kind}_namespaces`) === "0") ?? "user"}_namespaces`;
    return [`${setting} allows no more namespaces.`, `Raise it: sudo sysctl -w ${setting}=65536`];
  }
  if (!/Operation not permitted|Permission denied|^network: set .*Read-only file system/.test(text)) return undefined;
  if (inContainer) return ["This is a container, which forbids the namespaces that a sandbox needs.", DOCKER_FIX];
  if (!/^user namespace|^mount tmpfs|^set gid/.test(text)) return undefined;
  if (sysctl("kernel.unprivileged_userns_clone") === "0") {
    return ["User namespaces are switched off.", "Allow them: sudo sysctl -w kernel.unprivileged_userns_clone=1"];
  }
  if (sysctl("kernel.apparmor_restrict_unprivileged_userns") === "1") {
    return ["AppArmor restricts user namespaces, as it does by default from Ubuntu 24.04.", appArmorFix()];
  }
  return [
    "User namespaces are forbidden here, by a seccomp filter, a chroot or a security module.",
    "Run cofferdam outside that confinement. For a systemd service, set RestrictNamespaces=no.",
  ];
}

function storageAdvice(text: string): string[] | undefined {
  // Running out of namespaces has the same errno.
  if (/No space left|quota exceeded/.test(text) && !text.includes("namespace")) {
    return [`Free some space. Runs, images and snapshots are kept in ${printable(stateDirectory())}`];
  }
  if (text.startsWith("idmap ")) {
    return [
      "Started by root, Cofferdam needs idmapped mounts, which that file system lacks.",
      "Run it as an ordinary user, or move the directory to ext4, XFS or Btrfs. In a container, use a volume.",
    ];
  }
  if (!text.startsWith("mount overlay")) return undefined;
  return [
    "An overlay needs Linux 5.19 or newer, and both that directory and COFFERDAM_HOME on file systems that it supports.",
    "Try ext4, XFS or Btrfs.",
  ];
}

/** For a state directory whose file system cannot hold an overlay's upper layer. */
export function unfitStorage(type: string, { inContainer } = observe()): CofferdamError {
  return new CofferdamError(
    "isolation",
    `${printable(stateDirectory())} is on ${type}, which cannot hold a copy-on-write layer`,
    {
      fix: inContainer ? ["This is a container.", DOCKER_FIX] : "Set COFFERDAM_HOME to a directory on a local disk.",
    },
  );
}

function otherAdvice(text: string): string[] {
  if (/^network: /.test(text) && /not supported|No such file|Protocol/i.test(text)) {
    return ["The kernel lacks a network module.", "Load them: sudo modprobe -a veth nf_tables nft_tproxy af_packet"];
  }
  if (/Function not implemented/.test(text)) return ["Cofferdam needs Linux 5.19 or newer."];
  if (/^spawn .*(ENOENT|EACCES|ENOEXEC)/.test(text)) return ["Build the helper for this machine: npm run build"];
  return ['Try each tier with "cofferdam doctor".'];
}

export function diagnose(text: string, around = observe()): CofferdamError {
  const lines = text.split("\n").filter(Boolean).slice(0, 4).map(printable);
  const fix = storageAdvice(text) ?? namespaceAdvice(text, around) ?? otherAdvice(text);
  return new CofferdamError("isolation", lines.join("\n  ") || "it ended while starting", { fix });
}
