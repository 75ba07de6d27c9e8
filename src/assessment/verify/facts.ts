/** What the probe's sections say, read once. Anything that does not parse is undefined, and so is never "closed". */
import { basename } from "node:path";
import type { Observation, Verification } from "./types.ts";
import { kernelVersion } from "./versions.ts";

/** By bit, as in linux/capability.h. */
const CAPABILITIES = `CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
  NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE
  SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL
  SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE`.split(
  /\s+/,
);

export interface Mount {
  device: string;
  /** The directory of its file system that is shown at `path`. */
  root: string;
  path: string;
  type: string;
  writable: boolean;
}

const unescapeOctal = (text: string) =>
  text.replace(/\\([0-7]{3})/g, (_, code) => String.fromCharCode(parseInt(code, 8)));

/** Undefined unless every line is one of proc_pid_mountinfo(5). */
export function readMounts(lines: string[] | undefined): Mount[] | undefined {
  const mounts: Mount[] = [];
  for (const line of lines ?? []) {
    const fields = line.split(" ");
    const [, , device = "", root = "", path = "", options = ""] = fields;
    const type = fields[fields.indexOf("-", 6) + 1];
    if (!fields.includes("-", 6) || !type || !path.startsWith("/")) return undefined;
    const writable = !options.split(",").includes("ro");
    mounts.push({ device, root: unescapeOctal(root), path: unescapeOctal(path), type, writable });
  }
  return mounts.length > 0 ? mounts : undefined;
}

function readCapabilities(mask: string | undefined): string[] | undefined {
  if (!/^[\da-f]{16}$/.test(mask ?? "")) return undefined;
  return CAPABILITIES.filter((_, bit) => (BigInt(`0x${mask}`) >> BigInt(bit)) & 1n);
}

function whoseKernel({ sections, host, ours }: Observation): Verification["sandbox"]["kernel"] {
  if (ours?.isolation === "microvm" && !ours.inPod) return "guest";
  if (host.bootId && sections.get("boot_id")?.[0] === host.bootId) return "host";
  // Every gVisor gives this build date, whichever release of Linux it claims to be.
  if (/^Linux version \S+ #1 SMP Sun Jan 10 15:06:54 PST 2016/.test(sections.get("version")?.[0] ?? ""))
    return "gvisor";
  return "other";
}

export function readFacts(observation: Observation) {
  const { sections, wrapper = [], ours } = observation;
  const first = (name: string) => sections.get(name)?.[0];
  const status = (name: string) =>
    sections
      .get("status")
      ?.find((line) => line.startsWith(`${name}:`))
      ?.slice(name.length + 1)
      .trim();
  /** The rest of each line of a section that starts with this word. */
  const listed = (section: string, word: string) => [
    ...new Set(
      sections.get(section)?.flatMap((line) => (line.startsWith(`${word} `) ? line.slice(word.length + 1) : [])),
    ),
  ];
  const kernel = whoseKernel(observation);
  const isLaunched = ours !== undefined && !ours.inPod;
  const idMap = sections.get("uid_map");
  return {
    ...observation,
    listed,
    kernel,
    kernelVersion: kernel === "gvisor" ? undefined : kernelVersion(first("version") ?? ""),
    /** It is known to be on the machine that `verify` runs on. */
    isLocal: kernel === "host" || isLaunched,
    /** Our own helper built it, and no engine. */
    isLaunched,
    /** The programs that the wrapper names, and its other words. */
    words: wrapper.map((word) => basename(word)),
    held: readCapabilities(status("CapPrm")),
    bounding: readCapabilities(status("CapBnd")),
    noNewPrivileges: status("NoNewPrivs") === "1",
    seccomp: /^[12]$/.test(status("Seccomp") ?? ""),
    appArmor: first("lsm")?.includes("(enforce)") ?? false,
    bpfRestricted: /^[12]$/.test(first("bpf") ?? ""),
    /** Its capabilities then count only for what that namespace owns. */
    inUserNamespace: idMap?.length ? idMap[0]?.trim().split(/\s+/).join(" ") !== "0 0 4294967295" : false,
    pidNamespace: /pid:\[\d{1,20}\]/.exec(first("pid") ?? "")?.[0],
    mounts: readMounts(sections.get("mountinfo")),
  };
}

export type Facts = ReturnType<typeof readFacts>;
