import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { audit, exitCodeOf } from "../../../src/assessment/audit/index.ts";
import { PROJECTS } from "./compose-cases.ts";
import { audited, expectMarked, project, text } from "./stage.ts";

const service = (body) => ({ "compose.yaml": `services:\n  a:\n    image: i\n    ${body}\n` });

test.each(Object.entries(PROJECTS))("Compose with %s", (_, files) => expectMarked(files));

test.each(["true", "True", "yes", '"true"', "ON", "y", "!!bool true", "$" + "{ON:+true}"])(
  "privileged: %s is on",
  (value) => expectMarked(service(`privileged: ${value} ⟵ privileged`)),
);

test.each([
  'volumes: ["$X:/s"]',
  'volumes: ["$X"]',
  "privileged: $X",
  "cap_add: [$X]",
  "pid: $X",
  "security_opt: [$X]",
  "volumes_from: [container:x]",
])("%s is unknown, and not clean", async (body) => {
  const report = await expectMarked(service(`${body} ⟵ unknown-value`));
  expect(report.statuses).toEqual({ "compose.yaml": "partial" });
  expect(exitCodeOf(report, "high")).toBe(1);
});

test("a variable that cannot matter is passed over", async () => {
  const report = await expectMarked(
    service('ports: ["$PORT:80"]\n    volumes: ["data-$N:/d"]\n    environment: [A=$A]'),
  );
  expect(report.statuses).toEqual({ "compose.yaml": "read" });
});

test("a file that only overrides is read over the default one", () =>
  expectMarked(
    {
      "compose.yaml": "services:\n  a: { image: i, network_mode: none }\n",
      "compose.debug.yaml": "services:\n  a:\n    cap_add: [SYS_PTRACE] ⟵ added-capability\n",
    },
    { also: ["open-egress"] },
  ));

test("a file that is named alone is also read without its override", () =>
  expectMarked(
    {
      ...service("privileged: true ⟵ privileged"),
      "compose.override.yml": "services:\n  a: { privileged: false, pid: host } ⟵ host-namespace\n",
    },
    { paths: ["compose.yaml"] },
  ));

test("a service that nothing extends is still audited", () =>
  expectMarked({
    ...service("extends: { file: base.yaml, service: used }"),
    "base.yaml": "services:\n  used: { image: i }\n  other: { image: i, privileged: true } ⟵ privileged\n",
  }));

test("egress is closed only if every network is, and what is joined is inherited", async () => {
  const { findings } = await expectMarked(
    {
      "compose.yaml": text`
services:
  none: { image: i, network_mode: none }
  inner: { image: i, networks: [inner] }
  both: { image: i, networks: [inner, outer] } ⟵ open-egress
  beside: { image: i, network_mode: "service:inner" }
  writer: { image: i, network_mode: none, volumes: ["data:/d"] } ⟵ shared-volume
  reader: { image: i, network_mode: none, volumes: ["data:/d:ro", "/etc:/e"] } ⟵ host-path
  heir: { image: i, network_mode: none, volumes_from: [reader] }
networks: { inner: { internal: true }, outer: }
`,
    },
    { also: ["open-egress"] },
  );
  expect(findings.find(({ rule }) => rule === "host-path").workloads).toEqual(["reader", "heir"]);
});

test("a link in the project is judged by where it leads", async () => {
  const root = project(service('volumes: ["./data/docker.sock:/a", "./data:/b"]'));
  symlinkSync("/var/run", join(root, "data"));
  expect((await audit([root])).findings.map(({ rule, severity }) => `${severity} ${rule}`)).toContain(
    "critical host-path",
  );
});

test.each([
  ["a missing include", { "compose.yaml": "include: [gone.yaml]\nservices: {}" }, /gone\.yaml, and it does not exist/],
  ["a remote include", { "compose.yaml": "include: [oci://registry.example.test/a]" }, /remote/],
  ["an include outside the tree", { "compose.yaml": "include: [../../../../etc/passwd]" }, /outside/],
  ["includes in a circle", { "compose.yaml": "include: [b.yaml]", "b.yaml": "include: [compose.yaml]" }, /cycle/],
  ["extends in a circle", { "compose.yaml": "services: { a: { extends: b }, b: { extends: a } }" }, /cycle/],
  ["a missing base", service("extends: nobody"), /not there/],
  ["a repeated key", service("privileged: true\n    privileged: false"), /twice/],
  ["a word for a boolean", service("privileged: maybe"), /true or false/],
  ["text for a list", service("cap_add: SYS_ADMIN"), /a list/],
  ["a malformed variable", service('command: "${X"'), /malformed/],
])("%s is unreadable", async (_, files, reason) => {
  const report = await audited(files);
  expect(report.files.find(({ status }) => status === "unreadable").reason).toMatch(reason);
  expect(exitCodeOf(report, "high")).toBe(2);
});

test("a dev container's features, arguments and mounts are read, through comments and trailing commas", () =>
  expectMarked({
    ".devcontainer/devcontainer.json": text`
// A comment
{
  "image": "i", /* "privileged": true */
  "features": {
    "ghcr.io/devcontainers/features/docker-in-docker@sha256:00": {}, ⟵ privileged
    "docker-from-docker": "latest", ⟵ runtime-socket
    "ghcr.io/devcontainers/features/go:1": {}, ⟵ added-capability unconfined
    "ghcr.io/devcontainers/features/node:1": {},
    "registry.example.test/some/feature:1": {}, ⟵ unknown-value
    "./local": {},
  },
  "runArgs": ["--network",
    "host", ⟵ host-namespace
    "-v=§{localEnv:HOME}§{localEnv:USERPROFILE}/.aws:/a"], ⟵ mounted-credential host-path
  "mounts": [
    { "type": "bind", "source": "/var/run/docker.sock", "target": "/s" }, ⟵ runtime-socket
    "source=cache-§{devcontainerId},target=/c,type=volume",
    "src=§{localEnv:WHERE},dst=/w,type=bind", ⟵ unknown-value
  ],
  "workspaceMount": "source=§{localWorkspaceFolder},target=/w,type=bind",
}`,
    ".devcontainer/local/devcontainer-feature.json": '{ "id": "local",\n"capAdd": ["SYS_ADMIN"] } ⟵ added-capability',
  }));

test("a dev container's Compose files are read together", async () => {
  const { workloads } = await expectMarked({
    ".devcontainer/devcontainer.json":
      '{ "dockerComposeFile": ["base.yml", "more.yml"], "service": "app",\n"capAdd": ["ALL"] } ⟵ added-capability',
    ".devcontainer/base.yml":
      "services:\n  app: { image: i, privileged: true }\n  db: { image: i, pid: host } ⟵ host-namespace\n",
    ".devcontainer/more.yml": "services:\n  app: { privileged: false }\n",
  });
  expect(workloads.map(({ name }) => name)).toEqual(["app", "db"]);
});
