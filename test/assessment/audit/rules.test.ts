import { existsSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { normalPath } from "../../../src/assessment/audit/rules/mounts.ts";
import { isSecret } from "../../../src/assessment/audit/secrets.ts";
import { SCENARIOS } from "../../../src/assessment/scenarios.ts";
import { audited, expectMarked, text, USUAL } from "./stage.ts";

const run = async (flags) =>
  (await audited({ "a.sh": `docker run ${flags} i` })).findings.filter(({ rule }) => !USUAL.includes(rule));

test.each([
  ["./src:/a", "low"],
  ["/etc/localtime:/a:ro", "low"],
  ["../other:/a", "medium"],
  ["/srv/data:/a:ro", "medium"],
  ["/srv/data:/a", "high"],
  ["/etc:/a:z,ro", "high"],
  ["/etc/cron.d:/a", "critical"],
  ["~:/a", "critical"],
  ["/home/someone/:/a", "critical"],
  ["~/../../etc:/a", "critical"],
  ["../../../../../etc:/a", "critical"],
  ["/srv/..:/a", "critical"],
])("the host path in -v %s is %s", async (volume, severity) => {
  expect((await run(`-v ${volume}`)).find(({ rule }) => rule === "host-path").severity).toBe(severity);
});

test("a path's detours do not change it", () => {
  const detour = fc.constantFrom("/", "//", "/./", "/x/../");
  fc.assert(
    fc.property(
      detour,
      detour,
      detour,
      (a, b, c) => normalPath(`${a}var${b}run${c}docker.sock`) === "/run/docker.sock",
    ),
    { seed: 7 },
  );
});

test("a capability is worse with the namespace that it opens, and findings name their scenario", async () => {
  expect(await run("--cap-add SYS_PTRACE")).toMatchObject([{ severity: "medium" }]);
  expect((await run("--cap-add SYS_PTRACE --pid host"))[0]).toMatchObject({
    severity: "critical",
    scenario: "pid_namespace",
    difficulty: 2,
  });
  expect(SCENARIOS).toHaveLength(18);
});

test.each([
  ["PGPASSWORD", "made-up", true],
  ["apiKey", "made-up", true],
  ["DATABASE_URL", "postgres://u:made-up@db/x", true],
  ["ANYTHING", `ghp_${"a1".repeat(18)}`, true],
  ["STRIPE_KEY", "m4de-up-0123456789", true],
  ["DATABASE_URL", "postgres://u@db/x", false],
  ["DB_PASSWORD_FILE", "/run/secrets/db", false],
  ["GOOGLE_APPLICATION_CREDENTIALS", "/keys/a.json", false],
  ["ALLOW_EMPTY_PASSWORD", "yes", false],
  ["MAX_TOKENS", "4096", false],
  ["API_KEY", "your-key-here", false],
  ["API_KEY", "", false],
  ["GPG_KEY", "A035C8C19219BA821ECEA86B64E628F8D684696D", false],
  ["PWD", "work", false],
])("%s=%s is a secret: %s", (name, value, expected) => expect(isSecret(name, value)).toBe(expected));

test("a hardened workload has no finding at all, in any format", async () => {
  const { findings, workloads } = await audited(
    {
      "a.sh":
        "docker run --runtime runsc --network none -u 1000 -m 1g --cpus 1 --pids-limit 99 --cap-drop ALL --security-opt no-new-privileges i",
      "compose.yaml":
        "services: { a: { image: i, runtime: runsc, network_mode: none, user: app, deploy: { resources: { limits: { memory: 1g, cpus: '1', pids: 99 } } } } }",
      "cofferdam.yaml": "version: 1\negress: { allow: [api.example.test] }\n",
      "pod.yaml": text`
apiVersion: v1
kind: Pod
spec:
  runtimeClassName: gvisor
  automountServiceAccountToken: false
  securityContext: { runAsNonRoot: true }
  containers: [{ name: c, image: i, resources: { limits: { memory: 1Gi, cpu: 1 } } }]
---
{ apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: { podSelector: {}, policyTypes: [Egress] } }
`,
    },
    { profile: "generated" },
  );
  expect(findings).toEqual([]);
  expect(workloads.map(({ blastRadius }) => blastRadius)).toEqual([[], ["allowed destinations"], [], []]);
});

test("a limit of zero is none, and uid 0 is root", () =>
  expectMarked(
    { "a.sh": "docker run --network none -u 0:1000 -m 0 --cpus 1 --pids-limit -1 i ⟵ root-user no-limits" },
    { also: USUAL },
  ));

test("in an OCI bundle, what is left out is open", () =>
  expectMarked({
    "config.json": text`
{ "ociVersion": "1.1.0",
  "Process": { "capabilities": { "bounding": ["CAP_KILL", "CAP_NET_RAW",
    "CAP_SYS_ADMIN"] } }, ⟵ added-capability
  "mounts": [{ "destination": "/proc", "type": "proc", "source": "proc" },
    { "destination": "/s", "type": "none", "source": "/run/crio/crio.sock", "options": ["rbind"] }], ⟵ runtime-socket
  "linux": { ⟵ unconfined
    "resources": { "devices": [{ "allow": true, "access": "rwm" }] }, ⟵ device
    "namespaces": [{ "type": "mount" }, { "type": "ipc" }, { "type": "uts" }, ⟵ host-namespace
      { "type": "network", "path": "/proc/1/ns/net" }] } } ⟵ host-namespace`,
  }));

test("our own policy is read without its variables or commands", async () => {
  const { root } = await expectMarked(
    {
      "agents/fixer.yaml": text`
version: 1
profile: trusted ⟵ weak-tier
preset: claude-code
mounts: ["~/.aws:/keys"] ⟵ mounted-credential host-path
env: { DB_PASSWORD: made-up-11 } ⟵ static-credential
workspace: { reveal: [.env] } ⟵ passed-credential
egress:
  allow:
    - "*.example.test"
    - "*.amazonaws.com" ⟵ open-egress
credentials:
  A: { from: "env:NOT_SET", hosts: [a.example.test] }
  B: { from: { command: [touch, ran] }, hosts: [b.example.test] }
`,
    },
    { profile: "generated", also: USUAL },
  );
  expect([join(root, "agents/ran"), "ran"].some(existsSync)).toBe(false);
  expect((await audited({ "cofferdam.yaml": "version: 1\negres: {}\n" })).files).toMatchObject([
    { status: "unreadable", line: 2 },
  ]);
});

test("a suppression needs a reason, and covers only its rule at its place", async () => {
  const files = {
    "compose.yaml": text`
services:
  a:
    image: i
    privileged: true # cofferdam-ignore privileged: builds images, in a throwaway VM
    # cofferdam-ignore host-namespace, device: profiling
    pid: host
    ipc: host ⟵ host-namespace
    uts: host # cofferdam-ignore host-namespace ⟵ host-namespace bad-suppression
    cgroup: host # cofferdam-ignore privileged: another rule ⟵ host-namespace
    command: x # cofferdam-ignore privilege: a slip ⟵ bad-suppression
`,
    "README.md": "<!-- cofferdam-ignore privileged: what not to do -->\n```\ndocker run \\\n  --privileged i\n```\n",
  };
  const { suppressed, workloads } = await expectMarked(files);
  expect(suppressed.map(({ reason }) => reason)).toEqual([
    "what not to do",
    "builds images, in a throwaway VM",
    "profiling",
  ]);
  expect(workloads[0].blastRadius).toContain("the host");
  expect(
    (await audited(files, { suppressions: false })).findings.filter(({ rule }) => rule === "privileged"),
  ).toHaveLength(2);
});
