/** Ways of writing an open door that a reader could pass over in silence. */
import { chmodSync, existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { audit, exitCodeOf } from "../../../src/assessment/audit/index.ts";
import { audited, cli, expectMarked, PRIVILEGED, project, text } from "./stage.ts";

test.each(
  text`
1 docker run --newer-switch -v /:/host i
0 docker run --pids-limit -1 --oom-score-adj -500 i tool --privileged
1 docker §GLOBAL run --privileged i
1 podman --newer-switch run --privileged i
1 §ENGINE run --privileged i
1 tool=§(detect); "§tool" run --rm --cap-add SYS_ADMIN i
0 tool=§(detect); "§tool" run -v /tests; which docker
1 docker run --cap-add={NET_ADMIN,SYS_ADMIN} i
1 retry 3 "docker run --privileged i"
1 bash <<< "docker run --privileged i"
1 echo "docker run --privileged i" | ssh box
0 echo "docker run --privileged i" | tee notes
1 a=(); add() { a+=(--privileged); }; add; docker run "§{a[@]}" i
1 go() { docker run §O i; }; O=--privileged; go; O=--rm
0 O=--rm; f() { local O=--privileged; }; f; docker run §O i
0 f() { f; g; g; }; g() { f; f; docker run i; }; f
1 a=(--privileged); a[1]=--rm; docker run "§{a[@]}" i
1 a=(); mapfile -t a < flags; docker run "§{a[@]}" i
1 cd ~ && docker run -v "§PWD":/w i
0 (cd /etc && ls); cd /; cd -; docker run -v "§PWD":/w i
1 sudo -u docker -H docker run --privileged i
0 cd "§(dirname "§0")" && docker run -v "§PWD":/w i
1 docker run -v "§DIR/..":/w i
1 docker run -v /run/systemd/private:/s:ro i
1 docker run -v /var/run/dbus:/s:ro i
1 TOKEN=host; docker run --pid §TOKEN i`.split("\n"),
)("the exit code is %s", async (line) => {
  expect(exitCodeOf(await audited({ "a.sh": line.slice(2) }), "high")).toBe(Number(line[0]));
});

test.each([
  "F = --rm\nt: F += --privileged\nt:\n\tdocker run $(F) i",
  "F = --privileged\nF ?= --rm\nt:\n\tdocker run $(F) i",
  "F = --rm\nRUN = docker run $(F)\nF += --privileged\nt:\n\t$(RUN) i",
])("a Makefile's variable counts with every value that it can have: %j", async (Makefile) => {
  expect((await audited({ Makefile })).findings.map(({ rule }) => rule)).toContain("privileged");
});

test("Docker takes an env file's lines as they are, and so does Compose when told to", () =>
  expectMarked({
    "a.sh": "docker run --env-file a.env i",
    "a.env": "# B_TOKEN=x1\nNOTE='open\nDB_PASSWORD=made$up1 ⟵ static-credential\nGH_TOKEN ⟵ passed-credential\n",
    "compose.yaml": "services: { a: { image: i, env_file: [{ path: b.env, format: raw }, c.env] } }",
    "b.env": "DB_PASSWORD=made$up2 ⟵ static-credential",
    ".env": "VALUE=made-up-3",
    "c.env": "API_KEY=$VALUE ⟵ static-credential",
  }));

test("what a dev container starts on the host is read", () =>
  expectMarked({
    ".devcontainer.json": '{ "image": "i",\n"initializeCommand": "docker run --privileged i" } ⟵ privileged',
  }));

test("a resource that spells out its pod in a way of its own is read", () =>
  expectMarked({
    "a.yaml": text`
apiVersion: argoproj.io/v1alpha1
kind: Workflow
spec:
  hostNetwork: true ⟵ host-namespace
  volumes: [{ name: s, hostPath: { path: /var/run/docker.sock } }] ⟵ runtime-socket
  templates:
    - container:
        image: i
        securityContext: { privileged: true } ⟵ privileged
---
apiVersion: tekton.dev/v1
kind: Task
spec:
  steps:
    - securityContext: { capabilities: { add: [SYS_ADMIN] } } ⟵ added-capability
    - securityContext: { privileged: false }
---
apiVersion: example.test/v1
kind: Other
spec: { volumes: 3, securityContext: none, hostPID: { type: boolean } }
`,
    "kustomization.yaml": "resources: [a.yaml]\npatches: [{ path: p.json }] ⟵ unknown-value",
  }));

test("an OCI bundle whose root is the host's, or a home, is found however that is spelt", async () => {
  for (const [path, isOpen] of Object.entries({
    "/.": true,
    "/home/me": true,
    rootfs: false,
    "/var/lib/x/fs": false,
  })) {
    const { findings } = await audited({ "config.json": JSON.stringify({ ociVersion: "1.1.0", root: { path } }) });
    expect(
      findings.some(({ rule }) => rule === "host-path"),
      path,
    ).toBe(isOpen);
  }
});

test.each([
  ["cofferdam.yaml", "# nothing yet\n"],
  [".devcontainer/devcontainer.json", ""],
  [".codex/config.toml", '[mcp_servers.a\ncommand = "docker"\nargs = ["run", "--privileged", "i"]'],
  ["opencode.json", '{ "mcp": { "a": { "command": ["podman", "run", "--pid=host", "i"] } }'],
])("in a walk, an empty or broken %s is unreadable", async (name, content) => {
  expect((await audited({ [name]: content })).statuses).toEqual({ [name]: "unreadable" });
});

test("a link in the project is followed for a command's mount, and one to a directory elsewhere is listed", async () => {
  const root = project({ "a.sh": "docker run -v ./engine:/s i", "sub/keep": "" });
  symlinkSync("/var/run/docker.sock", join(root, "engine"));
  symlinkSync(project({ "pod.yaml": PRIVILEGED }), join(root, "k8s"));
  symlinkSync("sub", join(root, "inside"));
  const { files, findings } = await audit([root]);
  expect(findings.map(({ rule }) => rule)).toContain("runtime-socket");
  expect(files.filter(({ status }) => status !== "read")).toMatchObject([{ path: join(root, "k8s") }]);
});

test("--live runs no docker that the audited repository brought", () => {
  const cwd = project({ ".git/HEAD": "", "node_modules/.bin/docker": '#!/bin/sh\n: >"$MARK"\n' });
  const bin = join(cwd, "node_modules/.bin");
  chmodSync(join(bin, "docker"), 0o755);
  const env = { PATH: `node_modules/.bin:${bin}`, MARK: join(cwd, "ran") };
  expect(cli(["--live", "docker"], { cwd, env }).code).toBe(2);
  expect(existsSync(env.MARK)).toBe(false);
  cli(["--live", "docker"], { env });
  expect(existsSync(env.MARK), "the control").toBe(true);
});
