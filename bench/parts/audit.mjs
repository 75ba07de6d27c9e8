// `audit`: one file beside Node's own start, and how the time grows with the size of a repository.
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CLI, SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading } from "../compare.mjs";

/** One application. Its pod has to be matched with a policy and a role among everyone else's, in one namespace. */
const application = (name) => ({
  "compose.yaml": `services:
  ${name}:
    image: example
    environment: [MODE=fast, "API_KEY=\${API_KEY}"]
    volumes: [".:/work", "\${SOCK:-/var/run/docker.sock}:/s"]
`,
  "deployment.yaml": `apiVersion: apps/v1
kind: Deployment
metadata: { name: ${name} }
spec:
  template:
    metadata: { labels: { app: ${name} } }
    spec:
      serviceAccountName: ${name}
      containers:
        - { name: main, image: example, securityContext: { privileged: true } }
`,
  "access.yaml": `apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: ${name} }
spec: { podSelector: { matchLabels: { app: ${name} } }, policyTypes: [Egress] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: ${name} }
roleRef: { kind: ClusterRole, name: edit }
subjects: [{ kind: ServiceAccount, name: ${name} }]
`,
  "devcontainer.json": `// ${name}\n{ "image": "example", "runArgs": ["--privileged"], }\n`,
  "run.sh": `#!/bin/sh\ndocker run --rm --name ${name} --pid host -v "$PWD:/work" example\n`,
});

function writeRepository(path, files) {
  for (let index = 0; index < files / 5; index++) {
    mkdirSync(join(path, `app${index}`), { recursive: true });
    for (const [name, text] of Object.entries(application(`app${index}`)))
      writeFileSync(join(path, `app${index}`, name), text);
  }
  return path;
}

function time({ args, exits }) {
  const began = performance.now();
  const { status, stderr } = spawnSync(process.execPath, args, { env: {}, stdio: ["ignore", "ignore", "pipe"] });
  if (status !== exits) throw new SetupError(`node ${args.join(" ")} exited with ${status}\n${stderr}`);
  return performance.now() - began;
}

export async function audit() {
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const auditing = (path) => ({ args: [CLI, "audit", path], exits: 1 });
  try {
    const [small, large] = [1000, 10_000].map((files) => writeRepository(join(directory, String(files)), files));
    const names = ["compose.yaml", "deployment.yaml", "devcontainer.json", "run.sh"];
    heading("Time to audit one file");
    const single = Object.fromEntries(names.map((name) => [name, auditing(join(small, "app0", name))]));
    const [node, ...each] = await compare({ "node -e 0": { args: ["-e", "0"], exits: 0 }, ...single }, 15, "ms", time);
    heading("Time to audit a repository");
    const [thousand, tenThousand] = await compare(
      { "1,000 files": auditing(small), "10,000 files": auditing(large) },
      3,
      "ms",
      time,
    );
    return [
      { name: "audit of one file, at its slowest / Node's start", ratio: Math.max(...each) / node, most: 4 },
      { name: "audit of 10,000 files / of 1,000", ratio: tenThousand / thousand, most: 12 },
    ];
  } finally {
    rmSync(directory, { recursive: true, force: true });
  }
}
