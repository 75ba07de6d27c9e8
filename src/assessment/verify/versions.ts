/** The releases that each flaw is in, from its advisory or the kernel's stable branches. */
import { closed, type Finding, possibly, unknown } from "./types.ts";

export interface Flaw {
  id: string;
  since?: string;
  /** The first fixed release of each branch. All that follow the last one have the fix. */
  fixed: string[];
}

const flaw = (id: string, fixed: string, since?: string): Flaw => ({ id, since, fixed: fixed.split(" ") });

export const FLAWS = {
  runc_overwrite: flaw("CVE-2019-5736", "1.0.0-rc7"),
  k8s_runc: flaw("CVE-2024-21626", "1.1.12", "1.0.0-rc93"),
  // The first fixes were incomplete: CVE-2019-11249 and CVE-2019-11251 followed.
  k8s_malicious_binary: flaw("CVE-2019-1002101 or a sequel", "1.13.11 1.14.7 1.15.4 1.16.0"),
  k8s_crio_escape: flaw("CVE-2022-0811", "1.19.6 1.20.7 1.21.6 1.22.3 1.23.2", "1.19.0"),
  cgroup_release_agent: flaw("CVE-2022-0492", "4.9.301 4.14.266 4.19.229 5.4.177 5.10.97 5.15.20 5.16.6"),
  dirty_cow: flaw("CVE-2016-5195", "3.12.66 3.16.38 3.18.44 4.1.35 4.4.26 4.7.9 4.8.3"),
  dirty_pipe: flaw("CVE-2022-0847", "5.10.102 5.15.25 5.16.11", "5.8.0"),
  // The scenario names no flaw. This is the verifier's latest of CVE-2017-16995, -2021-3490, -2022-23222 and -2023-2163.
  bpf_privesc: flaw("CVE-2023-2163 or an earlier bpf() flaw", "5.4.242 5.10.179 5.15.109 6.1.26 6.2.13"),
  packet_socket: flaw("CVE-2017-7308", "3.2.89 3.12.74 3.16.44 3.18.49 4.1.41 4.4.62 4.9.23 4.10.11"),
};

/** Major, minor, patch and release candidate. A release follows all of its candidates. */
function parse(text: string): number[] | undefined {
  const match = /^v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:[-~]rc\.?(\d{1,3}))?/.exec(text);
  return match ? [match[1], match[2], match[3] ?? 0, match[4] ?? 1000].map(Number) : undefined;
}

const compare = (a: number[], b: number[]) => a.map((part, index) => part - (b[index] ?? 0)).find(Boolean) ?? 0;

export function byVersion({ id, since = "0.0", fixed }: Flaw, what: string, text: string | undefined): Finding {
  const version = parse(text ?? "");
  if (!version) return unknown(`the version of ${what} could not be read`);
  const fixes = fixed.map((release) => parse(release) ?? []);
  const fix = fixes.find(([major, minor]) => major === version[0] && minor === version[1]) ?? fixes.at(-1) ?? [];
  if (compare(version, parse(since) ?? []) < 0) return closed(`${what} ${text} is older than ${id}`);
  if (compare(version, fix) >= 0) return closed(`${what} ${text} has the fix for ${id}`);
  return possibly(`${what} ${text} has ${id}, unless its distribution has backported the fix`);
}

/** From /proc/version. Debian's release names an ABI, such as 6.1.0-18, and the real version comes later. */
export function kernelVersion(line: string): string | undefined {
  const text = line.slice(0, 1000);
  return (/ #.* Debian (\d+\.\d+\.\d+)-/.exec(text) ?? /^Linux version (\S{1,80})/.exec(text))?.[1];
}

/** gVisor's releases are named by their day. */
export function runscDate(version: string): Date | undefined {
  const match = /(20\d\d)(\d\d)(\d\d)/.exec(version);
  return match ? new Date(Date.UTC(Number(match[1]), Number(match[2]) - 1, Number(match[3]))) : undefined;
}
