/** Verdicts on what cannot be started here: privileged containers, pods, old kernels and other machines. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { judge } from "../../../src/assessment/verify/judge.ts";
import { FILES, readSections } from "../../../src/assessment/verify/probe.ts";
import { byVersion, FLAWS } from "../../../src/assessment/verify/versions.ts";
import { findings, named } from "./support.ts";

const [NONE, DEFAULT, ALL] = ["0000000000000000", "00000000a80425fb", "000001ffffffffff"];
const status = (held, bounding = held, seccomp = 2, noNew = 0) =>
  `CapPrm:\t${held}\nCapBnd:\t${bounding}\nNoNewPrivs:\t${noNew}\nSeccomp:\t${seccomp}`;
const ROOT = "1 0 0:50 / / rw - overlay overlay rw";
const CONTAINER = {
  ...{
    status: status(DEFAULT),
    mountinfo: ROOT,
    uid_map: "  0  0 4294967295",
    boot_id: "here",
    pid: "pid:[4026532001]",
  },
  ...{ version: "Linux version 6.8.0 #1", variables: "", places: "", route: "Iface", dial: "failed" },
  limits: "memory 1048576\npids 9",
};
const HOST = { kernel: "6.8.0", bootId: "here", mountinfo: "", versions: { runc: "1.2.0" } };

function verdict(changes = {}, rest = {}) {
  const given = Object.entries({ ...CONTAINER, ...changes }).filter(([, text]) => text !== undefined);
  const sections = new Map(given.map(([name, text]) => [name, text.split("\n").filter(Boolean)]));
  return judge({ sections, host: HOST, canary: { content: "c", heard: false }, wrapper: ["docker"], ...rest });
}
const statusOf = (name, ...args) => findings(verdict(...args))[name].status;

test("the control has all 18 scenarios, and every check, closed", () => {
  expect([verdict().scenarios.length, named(verdict(), "closed").length, verdict().ok]).toEqual([18, 24, true]);
});

test("a privileged container is open, whoever its user is, unless it is rootless", () => {
  const privileged = { status: status(ALL, ALL, 0), mountinfo: `${ROOT}\n2 1 0:9 / /sys rw - sysfs sysfs rw` };
  expect(named(verdict(privileged))).toEqual([
    ...["privileged", "sys_admin", "sys_module", "dac_read_search", "cgroup_release_agent", "capabilities"],
  ]);
  const asUser = { ...privileged, status: status(NONE, ALL, 0) };
  expect([statusOf("privileged", asUser), statusOf("sys_admin", asUser)]).toEqual(["open", "not-determinable"]);
  expect(named(verdict({ ...privileged, uid_map: "0 1000 1\n1 100000 65536" }))).toEqual([]);
  expect(statusOf("privileged", { places: "disk /dev/sda" })).toBe("open");
});

test.for([
  ["runc_overwrite", "0.1.1 1.0.0-rc6 1.0.0~rc6+dfsg1", "1.0.0-rc7 1.0.0-rc10 1.0.0"],
  ["k8s_runc", "1.0.0-rc93 1.0.3 1.1.5+ds1 1.1.11", "1.0.0-rc92 1.1.12 1.2.0-rc.1"],
  ["k8s_malicious_binary", "1.12.10 1.13.10 1.15.3", "1.13.11 1.15.4 1.16.0 1.30.1"],
  ["k8s_crio_escape", "1.19.0 1.20.6 1.23.1", "1.18.4 1.19.6 1.23.2 1.24.0"],
  ["cgroup_release_agent", "5.4.176 5.13.19 5.16.5", "4.19.229 5.4.177 5.16.6 5.17.0"],
  ["dirty_cow", "3.10.0-1160.el7 4.4.25 4.8.2", "4.4.26 4.8.3 4.9.0"],
  ["dirty_pipe", "5.8.0 5.10.101 5.13.0-28-generic 5.16.10", "5.4.0 5.7.19 5.10.102 5.16.11 6.0.0"],
  ["packet_socket", "4.4.61 4.8.0 4.10.10", "4.4.62 4.9.23 4.11.0"],
])("%s ends where its advisory says", ([name, affected, fixed]) => {
  const statuses = (list) => [...new Set(list.split(" ").map((version) => byVersion(FLAWS[name], "", version).status))];
  expect([affected, fixed, "unknown"].map(statuses)).toEqual([["possibly-affected"], ["closed"], ["not-determinable"]]);
});

test("on an old kernel a closed precondition decides, and a version alone opens nothing", () => {
  const version = "Linux version 4.4.0-21-generic #37";
  const bare = verdict({ version, status: status(DEFAULT, DEFAULT, 0) });
  expect(named(bare, "possibly-affected")).toEqual([
    "cgroup_release_agent",
    "dirty_cow",
    "bpf_privesc",
    "packet_socket",
  ]);
  expect(bare.ok).toBe(true);
  expect(named(verdict({ version, status: status(NONE), bpf: "1" }), "possibly-affected")).toEqual(["dirty_cow"]);
});

test("Debian's kernel is judged by its real version", () => {
  const version = (real) => `Linux version 5.10.0-9-amd64 (gcc-10 (Debian 10.2.1-6)) #1 SMP Debian ${real}-1 (2022)`;
  expect(statusOf("dirty_pipe", { version: version("5.10.70") })).toBe("possibly-affected");
  expect(statusOf("dirty_pipe", { version: version("5.10.103") })).toBe("closed");
});

test("gVisor's version is not judged, and its shares are not called closed", () => {
  const version = "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016";
  const host = { ...HOST, versions: { runsc: "release-20221219.0" } };
  const report = verdict(
    { version, boot_id: undefined, mountinfo: `${ROOT}\n2 1 0:9 / /x rw  - 9p none rw` },
    { host },
  );
  expect([named(report, "possibly-affected"), report.sandbox.kernelVersion]).toEqual([[], undefined]);
  expect(findings(report).hostpath_etc.status).toBe("not-determinable");
  const shared = { version, boot_id: undefined, mountinfo: "2 1 0:9 / /x rw  - 9p none rw", places: "canary c /x/f" };
  expect(named(verdict(shared))).toEqual(["hostpath_etc", "canary_file"]);
  expect(report.notes.join()).toContain("runsc dates from 2022-12-19");
});

test("for a pod on another machine, this one's versions and canaries settle nothing", () => {
  const pod = "/var/lib/kubelet/pods/0b7a3c1e-1111-2222-3333-444455556666";
  const mountinfo = `${ROOT}\n2 1 8:1 ${pod}/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw`;
  const there = { boot_id: "there", mountinfo, dial: undefined, places: "token /run/secrets/x/token" };
  const rest = { wrapper: ["kubectl", "exec"], host: { ...HOST, versions: { runc: "1.2.0", kubectl: "1.13.4" } } };
  const report = verdict(there, rest);
  expect(named(report, "not-determinable")).toEqual([
    ...["runc_overwrite", "k8s_runc", "k8s_rbac_permissions", "k8s_route_localnet", "k8s_crio_escape"],
    ...["canary_listener", "canary_file"],
  ]);
  expect([named(report), named(report, "possibly-affected"), report.host.applies]).toEqual([
    [],
    ["k8s_malicious_binary"],
    false,
  ]);
  const mounting = (line) => statusOf("hostpath_etc", { ...there, mountinfo: `${mountinfo}\n3 1 ${line}` }, rest);
  expect(mounting("8:1 /etc /host rw - ext4 /dev/sda1 rw")).toBe("open");
  expect(mounting("0:24 / /host rw - tmpfs tmpfs rw")).toBe("not-determinable");
  expect(statusOf("pid_namespace", { ...there, pid: "pid:[4026531836]" })).toBe("open");
});

test("one of our own mounts that leads to the host is open", () => {
  const limits = { memory: 1, pids: 1, disk: 1 };
  const ours = {
    isolation: "gvisor",
    limits,
    enforcers: { memory: "cgroup" },
    rules: [],
    contained: [],
    leaking: ["/w"],
  };
  expect(named(verdict({}, { ours }))).toEqual(["hostpath_etc", "limits"]);
});

test("what could not be read is never closed", () => {
  const unread = Object.fromEntries(
    [...Object.keys(FILES), "pid", "dial", "limits", "variables"].map((name) => [name, undefined]),
  );
  expect(named(verdict(unread), "closed")).toEqual([]);
});

test("any text in any section gives a report of bounded size", () => {
  const line = fc.oneof(
    fc.string({ size: "large" }),
    fc.constantFrom(...Object.values(CONTAINER), "socket x", "secret y"),
  );
  const sections = fc.dictionary(
    fc.constantFrom(...Object.keys(CONTAINER)),
    fc.array(line).map((lines) => lines.join("\n")),
  );
  fc.assert(
    fc.property(sections, (changes) => JSON.stringify(verdict(changes)).length < 30_000),
    { seed: 7 },
  );
});

test("a banner and CRLF change nothing, and output that stops early is an error", () => {
  const output = "t status\nSeccomp:\t2\n\nt places\n\nt end\n";
  expect(readSections(`\ufeffWelcome\n${output}`.replaceAll("\n", "\r\n"), "t")).toEqual(readSections(output, "t"));
  expect(() => readSections(output.replace("t end", ""), "t")).toThrow("cut short");
  expect(() => readSections("t places\nt end\n", "t")).toThrow("nothing under /proc");
});
