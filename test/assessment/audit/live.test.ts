/** Against the real tools: what we make of a file must be what we make of their own reading of it. */
import { expect, test } from "vitest";
import { describeInLab, IMAGE } from "../../support/lab/index.ts";
import { PROJECTS } from "./compose-cases.ts";
import { audited, CLI, pod, project, text, USUAL } from "./stage.ts";

const rulesOf = (findings, name?) =>
  [...new Set(findings.filter(({ workloads }) => !name || workloads.includes(name)).map(({ rule }) => rule))].sort();

async function live(lab, args = [], env = {}) {
  const { code, stdout } = await lab.run([process.execPath, CLI, "audit", "--json", "--live", ...args], { env });
  return { code, stdout, ...JSON.parse(stdout) };
}

describeInLab("docker", "beside a Docker engine", (lab) => {
  test("containers get the findings of the commands that made them", async () => {
    expect(await live(lab)).toMatchObject({
      code: 0,
      findings: [],
      files: [{ path: "docker:", status: "read" }, { status: "skipped" }],
    });
    const script = text`
set -e
docker network create --internal inner
docker volume create -o type=none -o o=bind -o device=/srv bound
docker run -d --name hardened --network inner -u 1000 -m 64m --cpus 1 --pids-limit 50 --cap-drop ALL IMAGE
docker create --name privileged -u 1 --privileged IMAGE
docker create --name socket -u 1 -itv/run/docker.sock:/s:ro IMAGE --privileged
docker create --name path -u 0 --mount type=bind,src=/etc,dst=/e,readonly IMAGE
docker create --name volume -u 1 -v bound:/b IMAGE
docker create --name heir -u 1 --volumes-from socket IMAGE
docker container create --name pid -u 1 --pid host --cap-add sys_ptrace IMAGE
docker create --name loose -u 1 --security-opt systempaths=unconfined --net=host --device /dev/null IMAGE
docker create --name secret -u 1 -e API_KEY=hush-made-up --network none IMAGE
`.replaceAll("IMAGE", IMAGE);
    await lab.output(["sh"], script);
    const [running, written] = [await live(lab, ["docker"]), await audited({ "a.sh": script })];
    expect([running.code, running.workloads.length]).toEqual([1, 9]);
    for (const { name } of running.workloads)
      expect(rulesOf(running.findings, name), name).toEqual(rulesOf(written.findings, name));
    expect(rulesOf(running.findings, "hardened")).toEqual([]);
    expect(rulesOf(running.findings, "heir")).toContain("runtime-socket");
    expect(running.stdout).not.toContain("hush");

    const inspected = await lab.output(["docker", "inspect", "privileged"]);
    const lineOf = ({ findings }) => findings.find(({ rule }) => rule === "privileged").line;
    expect(inspected.split("\n")[lineOf(running) - 1]).toContain('"Privileged": true');
    expect(lineOf(await audited({ "a.json": inspected }))).toBe(lineOf(running));
  });

  test("an engine that does not answer is not clean", async () => {
    expect((await live(lab, [], { DOCKER_HOST: "unix:///run/lab/nothing.sock" })).code).toBe(2);
  });

  test.each(Object.entries(PROJECTS))("Compose agrees on %s", async (_, files) => {
    const { stdout, stderr } = await lab.run(["docker-compose", "--profile", "*", "--project-name", "p", "config"], {
      cwd: project(files),
    });
    expect(stdout, stderr).toContain("services:");
    const doors = ({ findings }) =>
      findings
        .filter(({ rule }) => !USUAL.includes(rule))
        .flatMap(({ rule, workloads }) => workloads.map((name) => `${name} ${rule}`))
        .sort();
    expect(doors(await audited(files))).toEqual(doors(await audited({ "compose.yaml": stdout })));
  });
});

describeInLab("kubernetes", "beside a Kubernetes API server", (lab) => {
  const MANIFESTS = [
    pod(
      "  containers: [{ name: c, image: i, securityContext: { privileged: no, privileged: Yes } }]",
      "name: repeated",
    ),
    pod("  hostPID: false\n  <<: { hostPID: true }\n  containers: [{ name: c, image: i }]", "name: merged"),
    pod("  serviceAccountName: maker\n  containers: [{ name: c, image: i }]", "name: maker"),
    pod(
      text`
  automountServiceAccountToken: false
  securityContext: { runAsNonRoot: true }
  containers: [{ name: c, image: i, resources: { limits: { cpu: 1, memory: 1Gi } } }]`,
      "name: hardened, labels: { app: a }",
    ),
  ];
  const BESIDE = text`
apiVersion: v1
kind: ServiceAccount
metadata: { name: maker }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: maker }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit }
subjects: [{ kind: ServiceAccount, name: maker, namespace: default }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: deny }
spec: { podSelector: { matchLabels: { app: a } }, policyTypes: [Egress] }
`;

  test("pods get the findings of the manifests that made them", async () => {
    const manifests = [BESIDE, ...MANIFESTS].join("---\n");
    await lab.output(["kubectl", "create", "--validate=false", "--filename=-"], manifests);
    const [running, written] = [await live(lab), await audited({ "a.yaml": manifests })];
    expect([running.code, running.workloads.length]).toEqual([1, 4]);
    const expected = { repeated: "privileged", merged: "host-namespace", maker: "rbac" };
    for (const name of [...Object.keys(expected), "hardened"]) {
      const rules = rulesOf(running.findings, `Pod default/${name}`);
      expect(rules, name).toEqual(rulesOf(written.findings, `Pod ${name}`));
      expect(rules).toEqual(expected[name] ? expect.arrayContaining([expected[name]]) : []);
    }
    expect(rulesOf((await live(lab, ["--pss", "baseline"])).findings)).toEqual([
      "pss/hostNamespaces",
      "pss/privileged",
    ]);
    expect(await live(lab, ["--namespace", "kube-system"])).toMatchObject({ code: 0, workloads: [] });
  });

  test("a cluster that refuses is not clean", async () => {
    await lab.output(["kubectl", "config", "use-context", "nobody"]);
    expect(await live(lab)).toMatchObject({ code: 2, stdout: expect.stringContaining("forbidden") });
  });
});
