/**
 * How each block is run, by page and by a piece of its text. stage.sh has the shell functions.
 *
 * - `kind`: what YAML is, or else the block's language. `check` adds to the checks of that kind.
 * - `notRun`: why it is only checked. `leave`: the same, for single commands.
 * - `swap`: what a reader would fill in, or a faster tier. `files`, `env`, `images`: what they would have.
 * - `before`, `after`: shell commands around it. `first`, `last`: code around a program.
 * - `exits`: commands that exit with a code. `stays`: those that go on, each with what shows that it is ready.
 * - `script`: gives the commands, for a block that is not run as it stands. The block is in the file `block`.
 * - `shows`: what must be printed. `prints`: the block's own lines must be.
 */
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { zipSync } from "fflate";
import { expect } from "vitest";
import { parse } from "yaml";
import { ROOT } from "../../scripts/lib/process.mjs";
import { blocksWith } from "./blocks.ts";
import { callsIn, parseCommand } from "./shell.ts";
import { POD } from "./stage.ts";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const DIAGRAM = { notRun: "it is a diagram" };
const CLUSTER = "it needs a cluster, which test/kubernetes has";
const REPLICAS = "it needs a shared database, which test/server/replicas has";
const minter = (provider) => ({ kind: "policy", notRun: `it needs ${provider}, which test/credentials/minters has` });
const policy = (more) => ({ kind: "policy", ...more });
const server = (more = {}) => ({
  kind: "server",
  script: () => "ACME_API_KEY=made-up-key cofferdam serve --config block &\nawait listens 7420",
  after: "curl -fsS 127.0.0.1:7420/readyz",
  ...more,
});
/** A fragment of a policy, and how to make it whole. */
const partOf = (whole) => ({
  script: (text) => `echo ${quoted(whole(text))} > whole.yaml; cofferdam policy check whole.yaml`,
});
const typed = (text) => /^\$ (.*)/.exec(text)[1];
/** Runs a line of the library on its own. */
const node = (code) => `node --input-type=module -e ${quoted(`import { Sandbox } from "cofferdam"; ${code}`)}`;
const checksCalls = (commandsOf) => async (text) => {
  const calls = commandsOf(parse(text)).flatMap(callsIn);
  expect(calls).not.toEqual([]);
  for (const call of calls) await parseCommand(call);
};

const ANTHROPIC = { ANTHROPIC_API_KEY: "sk-ant-api03-made-up-for-this-test" };
const PORTAINER = `services:
  portainer:
    image: portainer/portainer-ce
    user: "1000"
    ports: ["9443:9443"]
    restart: always
    volumes:
      - data:/data
      - /var/run/docker.sock:/var/run/docker.sock
volumes: { data: }
`;
const bytes = (files) => Object.fromEntries(Object.entries(files).map(([name, text]) => [name, Buffer.from(text)]));
const WHEEL = "tabulate-1-py3-none-any.whl";
/** A PyPI with one package, for `web 8080 pypi`. */
const PYPI = {
  "~/.config/pip/pip.conf": "[global]\nindex-url = http://127.0.0.1:8080/simple\n",
  "~/pypi/simple/tabulate/index.html": `<!DOCTYPE html><a href="../../packages/${WHEEL}">${WHEEL}</a>`,
  [`~/pypi/packages/${WHEEL}`]: zipSync(
    bytes({
      "tabulate.py": "",
      "tabulate-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tabulate\nVersion: 1\n",
      "tabulate-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
      "tabulate-1.dist-info/RECORD": "",
    }),
  ),
};
const SERVES = { stays: { "cofferdam serve": "listens 7420" }, after: "curl -fsS $E2B_API_URL/readyz" };

/** Starts the server that a client's settings name, as the official client does, and calls one tool. */
const mcpClient = (call) => (text) => {
  const [{ command, args }] = Object.values(JSON.parse(text).mcpServers);
  return node(`import { Client } from "@modelcontextprotocol/sdk/client/index.js";
    import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
    const client = new Client({ name: "test", version: "1" });
    const args = ${JSON.stringify(args)}.map((word) => word.replace("/home/me", process.env.HOME));
    await client.connect(new StdioClientTransport({ command: "${command}", args, env: process.env }));
    console.log(JSON.stringify(await client.callTool(${call})));
    await client.close();`);
};
const hookInput = (tool) => quoted(JSON.stringify({ session_id: "a", tool_name: tool, tool_input: {} }));
/** The hook lets `Read` pass and blocks `WebFetch`. */
const hookCalls = (command) =>
  `echo ${hookInput("Read")} | (${command}); echo ${hookInput("WebFetch")} | (${command}) || echo "blocked with $?"`;
const HOOKED = blocksWith("hooks", "WebFetch")[0].text;

export const EXAMPLES = {
  README: {
    "npm link": { notRun: "it installs and tests this checkout; test/scripts covers its parts" },
    "cd your-project": {
      env: ANTHROPIC,
      before: "cd",
      stays: { "--watch": "true" },
      after: "cat src/a.ts",
      shows: /tests pass[\s\S]*\+has a placeholder[\s\S]*\nhas a placeholder/,
    },
    "changed  1 file": {
      files: { "p.yaml": "egress: { allow: [api.example.test], pin: { api.example.test: 127.0.0.1 } }" },
      script: () => `web 443; cofferdam run --policy p.yaml -- sh -c \
        'curl -s api.example.test:443; curl -s https://telemetry.example.test; echo > src/price.js'`,
      prints: true,
    },
    "cofferdam tenants": {
      before: `ln -s ${quoted(join(ROOT, "examples"))} .`,
      swap: { "--pool 2": "--pool 2 --profile trusted" },
      stays: { "cofferdam serve": "listens 7420" },
      shows: /^default/m,
    },
    "import { Sandbox }": { last: "console.log(exitCode, stdout)", shows: /^0 [\s\S]*tests pass/ },
  },
  agents: {
    "export ANTHROPIC": { swap: { "...": ANTHROPIC.ANTHROPIC_API_KEY }, after: "grep placeholder src/a.ts" },
  },
  api: {
    "openapi.json": {
      before: "serve --allow registry:npm",
      swap: { "https://sandboxes.example.test": "$COFFERDAM_SERVER", "...": "$COFFERDAM_API_KEY" },
      shows: /tests pass[\s\S]*"openapi"/,
    },
    "server: { url:": {
      env: { API_KEY: "made-up-key" },
      files: {
        "~/p.yaml":
          '{ egress: { allow: [api.example.test] }, credentials: { API_KEY: { from: "env:API_KEY", hosts: [api.example.test] } } }',
        "task.js": 'require("fs").writeFileSync("made", process.env.API_KEY)',
      },
      before: "serve --policy ~/p.yaml",
      swap: { "https://sandboxes.example.test": "http://127.0.0.1:7420" },
      after: "grep cofferdam made",
    },
    "api() {": { before: "serve", shows: /\+hello[\s\S]*"closed"/ },
    "npx vitest": { notRun: "it runs other tests" },
  },
  approvals: {
    "$ cofferdam approvals": {
      before: `${node(`const box = await Sandbox.create({ agent: "fixer" });
        await box.authorize({ tool: "send_email", input: { to: "list@example.test" } }); await box.close();`)} &
        await is_held`,
      script: (text) =>
        `script -qfc ${quoted(`stty cols 500; ${typed(text)}`)} ~/screen < <(sleep 600) &\nawait grep -F "[y, n" ~/screen`,
      prints: true,
    },
    "onApproval:": { last: "console.log(await box.files.read('made'))", shows: /made inside/ },
    "new Webhook(": {
      env: { APPROVALS_SECRET: `whsec_${btoa("made up for this one test")}` },
      last: `const answers = {};
        const askSomeone = ({ id }) => { answers[id] = { approved: true, by: "tester" }; };
        const { text: read } = await import("node:stream/consumers");
        const receive = async (request, response) => onPost(await read(request), request.headers, response);
        (await import("node:http")).createServer(receive).listen(8080).unref();
        const approvals = { webhook: { url: "http://127.0.0.1:8080", secret: "env:APPROVALS_SECRET" } };
        await using box = await Sandbox.create({ ...policy, approvals });
        console.log(await box.authorize({ tool: "send_email", input: {} }));`,
      shows: /allowed: true/,
    },
  },
  architecture: { "supervisor (Node)": DIAGRAM },
  audit: {
    "helm template chart/ | cofferdam audit -  ": {
      files: { "compose.yaml": "services: { a: { image: a } }", "k8s/pod.yaml": POD },
      leave: { "--live": "it needs an engine and a cluster, which test/assessment/audit has" },
      exits: { "--pss": 1 },
      shows: /open-egress[\s\S]*pss\//,
    },
    "critical runtime-socket": {
      files: { "compose.yaml": PORTAINER },
      script: () => "cofferdam audit compose.yaml || test $? = 1",
      prints: true,
    },
    "# cofferdam-ignore": {
      script: () => "sed 's/^  builder:/&\\n    image: a/' block > compose.yaml; cofferdam audit compose.yaml",
      shows: /2 suppressed/,
    },
    "{ files:": {
      files: { "compose.yaml": PORTAINER },
      script: (text) =>
        `cofferdam audit compose.yaml --json > report || true
        for key in ${text
          .replace(/\w+\?|\.\.\.\w+, reason/g, "")
          .match(/\w+/g)
          .join(" ")}; do grep -q "\\"$key\\":" report; done`,
    },
    "upload-sarif": { notRun: "it needs GitHub", check: checksCalls((steps) => steps.flatMap(({ run }) => run ?? [])) },
    pass_filenames: { notRun: "it needs pre-commit", check: checksCalls(({ repos }) => [repos[0].hooks[0].entry]) },
  },
  authorization: {
    "permit (": {
      files: { "p.yaml": "authorization: { cedar: [block] }" },
      script: () =>
        `for amount in 50 500; do cofferdam policy explain --policy p.yaml mcp billing refund "{\\"amount\\": $amount}"; done`,
      shows: /it is over 100/,
    },
    "policy explain POST": {
      files: {
        "cofferdam.yaml": `egress: { allow: [api.example.com, git.example.com, "tcp://db.example.com:5432"] }
credentials: { PGPASSWORD: { from: "env:A", hosts: ["tcp://db.example.com:5432"], user: a, postgres: {} } }`,
      },
      shows: /allow[\s\S]*deny[\s\S]*dropping asks[\s\S]*protected branch/,
    },
  },
  cli: {
    "--publish 3000": {
      swap: { "3000 -- bash": "3000 -- bash < <(sleep 600)" },
      stays: { "cofferdam run": "is_live" },
      after: "listens 3000; cofferdam log last",
      shows: /docs\.example\.test/,
    },
  },
  containment: {
    "cofferdam kill last": { before: "live --agent fixer", after: "cofferdam log last", shows: /kill.*incident 7/ },
    "import { kill }": {
      before: "live --tenant acme",
      last: "console.log(killed.length, 'killed')",
      shows: /1 killed/,
    },
    "onTripwire:": { last: 'await box.exec(["cat", "/run/secrets/prod_deploy_token"])', shows: /^alert /m },
    "cofferdam drill": { files: { "agents/fixer.yaml": "profile: trusted" }, shows: /last byte/ },
  },
  credentials: {
    "tokenUrl:": policy({
      files: {
        "~/.config/tool/token.json":
          '{ "access_token": "made-up-1", "refresh_token": "made-up-2", "expires_at": 4102444800 }',
      },
    }),
    "from: ssh-agent": policy({
      before: `ssh-keygen -qt ed25519 -N '' -f ~/key; mkdir ~/.ssh; echo "github.com $(cat ~/key.pub)" > ~/.ssh/known_hosts
        export SSH_AUTH_SOCK=~/agent; ssh-agent -Da ~/agent & await ssh-add ~/key`,
    }),
  },
  dashboard: {
    "$ cofferdam ui": {
      script: (text) => `${typed(text)} > ~/said 2>&1 & await grep code: ~/said; cat ~/said`,
      prints: true,
    },
  },
  e2b: {
    "cofferdam serve": SERVES,
    'from "e2b"': {
      files: PYPI,
      before: "web 8080 pypi; serve --allow registry:pypi",
      shows: /installed tabulate-1\nhello/,
    },
    "templates:": server({ images: { "debian:12": {} } }),
  },
  egress: {
    '"decision": "deny"': {
      script: (text) =>
        `cofferdam run --profile trusted -- curl -s https://example.test | sed 's/allow [0-9a-f]* /allow RUN /g' > got
        node -e 'assert.deepEqual(JSON.parse(fs.readFileSync("got")), ${text})'`,
    },
  },
  git: {
    "[remote rejected]": {
      notRun: "it is git's output, which test/authorization/git.test.ts has",
      check: (text) => expect(text).toMatch(/remote rejected\] +HEAD -> main \(cofferdam: /),
    },
  },
  hooks: {
    PreToolUse: {
      files: { "~/agent.yaml": HOOKED },
      script: (text) => hookCalls(JSON.parse(text).hooks.PreToolUse[0].hooks[0].command),
      shows: /blocked with 2/,
    },
    "curl -sS": {
      files: { "p.yaml": `${HOOKED}approvals: { hook: true }` },
      script: (text) => `cofferdam run --policy p.yaml --profile trusted -- sh -ec ${quoted(hookCalls(text))}`,
      shows: /blocked with 2/,
    },
  },
  images: {
    "--image python:3.12": {
      images: {
        "python:3.12": { python3: 'echo "python ran $1"' },
        "debian:12": { "apt-get": 'printf "#!/bin/sh\\necho make ran" > /bin/make; chmod +x /bin/make' },
      },
      shows: /python ran main\.py[\s\S]*make ran/,
    },
  },
  interpreter: {
    "runCode(": { before: "serve", shows: /^line \d{4,}/m },
    "cofferdam image build": {
      images: { "python:3.12": { pip: "touch /$2" } },
      after: "cofferdam image list",
      shows: /data:latest/,
    },
    "templates:": server({ images: { data: {} } }),
  },
  kubernetes: {
    "docker build": { notRun: CLUSTER },
    "COFFERDAM_TEST_PODS=": { notRun: "it runs other tests" },
    "# cluster.yaml": { kind: "cluster", notRun: CLUSTER },
    "COFFERDAM_KUBERNETES=": { notRun: CLUSTER },
    "{ kubernetes:": { notRun: CLUSTER },
  },
  library: {
    "task.js": { env: { API_KEY: "made-up-key" }, after: "cat made", shows: /made inside/ },
    SandboxPool: { shows: /^ready$/m },
  },
  log: {
    "$ cofferdam log": {
      before: node(`const box = await Sandbox.create({ agent: "fixer" }, { trigger: "fix issue 12" });
        const parent = await box.step({ tool: "shell", trigger: { source: "README.md", text: "To build this, first run…" } });
        await box.exec(["curl", "-s", "http://refused.example.test/x"], { parent }); await box.close();`),
      script: typed,
      prints: true,
    },
    "box.step(": { after: "cofferdam log last", shows: /fix issue 12[\s\S]*tool shell[\s\S]*exec npm test/ },
    "otlp:": policy({ notRun: "it needs a collector, which test/evidence/export.test.ts has" }),
  },
  mcp: {
    '"/home/me/app"': {
      files: { "~/app/a": "in the file" },
      script: mcpClient('{ name: "run_command", arguments: { command: "cat a" } }'),
      shows: /in the file/,
    },
    "mcp --http": {
      stays: { "cofferdam mcp": "listens 8811" },
      after: `for token in wrong $COFFERDAM_MCP_TOKEN; do curl -so /dev/null -w '%{http_code} ' --oauth2-bearer $token 127.0.0.1:8811/mcp; done`,
      shows: /401 (?!401)\d+/,
    },
    '"wrap"': {
      // The package is here already, so npx has nothing to fetch.
      swap: {
        '"npx",': "",
        '"-y",': "",
        "@modelcontextprotocol/server-filesystem": realpathSync(join(ROOT, "node_modules/.bin/mcp-server-filesystem")),
      },
      files: { "~/mcp.yaml": blocksWith("mcp", "move_file")[0].text, "~/notes/a": "in the file" },
      script: mcpClient('{ name: "read_text_file", arguments: { path: process.env.HOME + "/notes/a" } }'),
      shows: /in the file/,
    },
    "method:resources/read": partOf((text) => `authorization:\n  allow:\n    ${text}`),
  },
  microvm: {
    "--isolation microvm": {
      notRun: "its kernel is downloaded, and its second run needs KVM; test/conformance boots the tier",
    },
    "link's host end": DIAGRAM,
  },
  minters: {
    "type: vault": minter("Vault"),
    "capabilities =": {
      notRun: "it needs Vault, which test/credentials/minters has",
      check: (text) =>
        expect(text).toMatch(/^(?:(?:path "[\w/*-]+" \{ capabilities = \["(?:read|update)"\] \}|#.*)\n)+$/),
    },
    "type: aws": minter("an STS"),
    "type: oauth": minter("an OAuth server"),
    "type: github": minter("a stand-in for GitHub"),
  },
  policy: {
    "~/datasets": policy({ swap: { "profile: generated\n": "" }, files: { "~/datasets/a": "" } }),
    "unknown key": {
      files: { "agent.yaml": "\n\n\negres: {}" },
      script: () => "cofferdam run --policy agent.yaml -- true || test $? = 125",
      prints: true,
    },
    "$schema=": { script: (text) => `cd; test -f ${text.split("=")[1]}` },
  },
  radius: {
    "cofferdam radius last": {
      before: `echo "agent: a" > cofferdam.yaml; git init -qb main; git add .; git -c user.name=a -c user.email=a@a.test commit -qm a
        cofferdam trust; cofferdam run --profile trusted -- true`,
      shows: /agent is injected/,
    },
  },
  recording: { "$ cofferdam run": { script: (text) => `${typed(text)} || test $? = 1`, prints: true } },
  reliability: { "npm run soak": { notRun: "it takes hours; its short form is a test of its own" } },
  replicas: {
    "the same for every replica": { kind: "server", notRun: REPLICAS },
    "export COFFERDAM_DATABASE": { notRun: REPLICAS },
    "delete from runs": { notRun: REPLICAS },
  },
  server: {
    "--pool 2": SERVES,
    "cofferdam keys list": {
      swap: {
        "[--role ROLE] [--tenant NAME] [--name TEXT]": "--role viewer --tenant default --name ci",
        ID: "$(cofferdam keys list --json | field id)",
      },
      shows: /viewer/,
    },
    "keepPaused:": server({ after: "curl -fsS 127.0.0.1:9420/metrics", shows: /cofferdam_/ }),
    "systemctl enable": { notRun: "it needs systemd, and changes the machine" },
  },
  snapshots: {
    "cofferdam pause RUN": {
      before: "live",
      swap: { RUN: "$RUN", "[--tenant NAME]": "--tenant default", "--from $id": "--profile trusted --from $id" },
      shows: /tests pass/,
    },
    "box.pause()": {
      first: "await using box = await Sandbox.create(policy);",
      last: "console.log((await Promise.all(copies.map((it) => it.close()))).length, 'copies')",
      shows: /4 copies/,
    },
  },
  verify: {
    "-- ssh HOST": {
      leave: {
        microvm: "its kernel is downloaded; test/conformance verifies the tier",
        docker: "it needs an engine, which test/assessment/verify has",
        kubectl: "it needs a cluster",
        ssh: "it needs another machine",
      },
      shows: /closed/,
    },
  },
  wasm: {
    "js report.js": {
      files: {
        "report.js": "console.log('report for', process.argv.at(-1))",
        "fetch.py": "print('python ran')",
        "tool.c": '#include <stdio.h>\nint main(int argc, char **argv) { printf("tool got %s\\n", argv[1]); }',
      },
      swap: { "--allow": "--profile trusted --allow" },
      before: "clang --target=wasm32-wasi -o tool.wasm tool.c",
      shows: /report for 2026[\s\S]*python ran[\s\S]*tool got input\.txt/,
    },
    "6 * 7": { swap: { '"2s"': '"2m"' }, last: "console.log(stdout)", shows: /^42$/m },
  },
  workspace: {
    "npm run fix": {
      swap: { "cofferdam run": "cofferdam run --profile trusted" },
      after: "grep fixed src/a.ts",
    },
  },
};
