// Reads a bundle from stdin, gives it a typical job, such as `true` in a container, and prints the bytecode that V8 made
// on the way. That is all that a run needs, and loads in a third of the time that the whole bundle's would. Where no sandbox
// can start, the run fails and there is somewhat less of it.
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Script } from "node:vm";

const POLICY = `# As a project would write it.
version: 1
profile: trusted
egress:
  allow: ["tcp://a.example.test:22", { host: b.example.test, methods: [GET], paths: ["/**"] }]
  pin:
    b.example.test: 127.0.0.1
credentials:
  KEY: { from: "env:KEY", hosts: [b.example.test] }
limits: { memory: 1GiB, timeout: 1m }
`;

/** For the bundle of `audit`, which is made to read these instead. */
const AUDITED = {
  "compose.yaml":
    'services:\n  a: # A comment\n    image: $A\n    environment: [A_TOKEN=a]\n    volumes:\n      - "/etc:/e"\n',
  "pod.yaml":
    "apiVersion: v1\nkind: Pod\nspec: { containers: [{ image: a, securityContext: { privileged: true } }] }\n",
  "devcontainer.json": '// A comment\n{ "image": "a", "runArgs": ["--pid=host"], "init": true }',
  "run.sh": 'A=a\nif true; then docker run --rm -v "$(pwd):/w" "$A"; fi\n',
  "README.md": "```sh\ndocker run a\n```\n",
  "cofferdam.yaml": POLICY,
};

const [dist, bundle] = process.argv.slice(2);
const script = new Script(readFileSync(0, "utf8"));
const scratch = mkdtempSync(join(tmpdir(), "cofferdam-build-"));
mkdirSync(join(scratch, "work"));
writeFileSync(join(scratch, "policy.yaml"), POLICY);
process.chdir(join(scratch, "work"));
Object.assign(process.env, { COFFERDAM_HOME: join(scratch, "state"), KEY: "made-up-for-the-build" });
process.argv.splice(2, Infinity, "run", "--policy", "../policy.yaml", "--", "true");
const write = process.stdout.write.bind(process.stdout);
process.stdout.write = () => true;
if (bundle === "audit") {
  for (const [name, text] of Object.entries(AUDITED)) writeFileSync(name, text);
  process.argv.splice(2, Infinity, "audit", ".");
}
if (bundle === "cli") process.argv.splice(2, Infinity, "policy", "check", "../policy.yaml");
process.once("beforeExit", () => {
  write(script.createCachedData());
  rmSync(scratch, { recursive: true, force: true });
  process.exitCode = 0;
});
script.runInThisContext()(createRequire(join(dist, "cli.bundle")), dist);
