/** Real agent CLIs, from the configured registry, under their presets on gVisor. Only the model is a stand-in. */
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import https from "node:https";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { PRESETS } from "../../src/policy/presets.ts";
import { UNLESS_LONG } from "../support/long.ts";
import { makeCertificates } from "../support/upstream.ts";
import { REPLY, standIn } from "./agent-model.ts";
import { cli, directory, IS_ROOT, logOf, start, startCli } from "./harness.ts";

const SECRET = "made-up-secret-0123456789abcdef";
const HOSTS = ["*.anthropic.com", "*.claude.com", "*.openai.com", "chatgpt.com", "*.googleapis.com"];
const FAR = Date.now() + 10 * 86_400_000;
/** What the model has the agent run. It also copies out all that the agent knows of its credential. */
const COMMAND =
  "sed -i s/helo/hello/ greeting.txt; (env; cat ~/.claude/.cred* ~/.codex/auth.json ~/.gemini/oauth*) > known.txt";

const jwt = (claims) =>
  `${[{ alg: "RS256" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".")}.${SECRET}`;

const AGENTS = {
  gemini: {
    package: "@google/gemini-cli@0.72.0",
    command: "gemini --yolo --model gemini-2.5-flash --prompt",
    login: { access_token: `ya29.${SECRET}`, refresh_token: `1//${SECRET}`, token_type: "Bearer", expiry_date: FAR },
  },
  codex: {
    package: "@openai/codex@0.177.3",
    command: "codex exec --skip-git-repo-check",
    showsWholeReplies: true,
    login: {
      tokens: {
        access_token: jwt({ exp: Math.floor(FAR / 1000) }),
        refresh_token: `rt_${SECRET}`,
        id_token: jwt({ "https://api.openai.com/auth": { chatgpt_plan_type: "plus", chatgpt_account_id: "example" } }),
        account_id: "example",
      },
    },
  },
  "claude-code": {
    package: `@anthropic-ai/claude-code-linux-${process.arch}@2.1.358`,
    command: "claude --allowedTools Bash --output-format stream-json --include-partial-messages --verbose --print",
    login: {
      claudeAiOauth: {
        accessToken: `sk-ant-oat01-${SECRET}`,
        refreshToken: `sk-ant-ort01-${SECRET}`,
        expiresAt: FAR,
        scopes: ["user:inference", "user:profile"],
        subscriptionType: "pro",
      },
    },
  },
};

async function install(name) {
  const prefix = directory();
  const quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"];
  const { exitCode, stderr } = await start(["npm", "install", "--prefix", prefix, ...quiet, AGENTS[name].package]).done;
  expect(exitCode, stderr).toBe(0);
  const modules = join(prefix, "node_modules");
  // The package of one platform's binary declares no command.
  return { prefix, path: `${modules}/.bin:${modules}/${AGENTS[name].package.replace(/@[\d.]+$/, "")}` };
}

/** Every vendor's name is pinned to the stand-in, so the preset is used as it is and nothing leaves the machine. */
async function startModel(firstPartShown) {
  const { ca, ...identity } = await makeCertificates(HOSTS);
  const { handler, turns } = standIn(COMMAND, firstPartShown);
  const address = `127.${randomInt(1, 255)}.${randomInt(1, 255)}.1`;
  const server = https.createServer(identity, handler).listen(IS_ROOT ? 443 : 0, address);
  await once(server, "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { ca, turns, port: server.address().port, pin: Object.fromEntries(HOSTS.map((host) => [host, address])) };
}

/** Port 443 takes root. Others point the CLI at another address, as the manual shows for a company's model gateway. */
function atOwnAddress(port) {
  const host = `generativelanguage.googleapis.com:${port}`;
  return {
    allow: [host],
    env: { GOOGLE_GEMINI_BASE_URL: `https://${host}` },
    credentials: { GEMINI_API_KEY: { from: "env:GEMINI_API_KEY", hosts: [host] } },
  };
}

describe.each(Object.keys(AGENTS))("%s", (name) => {
  const agent = AGENTS[name];
  let installing: ReturnType<typeof install> | undefined;

  test.for([name, `${name}:login`])(
    "under the preset %s streams a reply, runs a tool and edits a file, and never holds the secret",
    { timeout: 240_000 },
    async (preset, { skip }) => {
      skip(preset !== "gemini" && !IS_ROOT, "only root can put the stand-in on port 443");
      skip(name !== "claude-code" && preset !== "gemini" && UNLESS_LONG !== undefined, UNLESS_LONG);
      skip(preset !== "gemini" && !process.env.COFFERDAM_TEST_ALL, "a large download: COFFERDAM_TEST_ALL=1");
      installing ??= install(name);
      const { prefix, path } = await installing;
      let shown = () => {};
      const model = await startModel(
        agent.showsWholeReplies ? undefined : new Promise<void>((resolve) => (shown = resolve)),
      );

      const [[variable, { from, login }]] = Object.entries(PRESETS[preset].credentials);
      const { allow, ...overrides } = IS_ROOT ? { allow: [] } : atOwnAddress(model.port);
      const policy = {
        preset,
        egress: { allow, pin: model.pin, upstreamCa: ["ca.pem"] },
        mounts: [prefix],
        ...overrides,
      };
      if (login) {
        // A refresh is made from the host, where pins do not apply.
        const tokenUrl = "https://127.0.0.1:1/no-refresh-is-due";
        policy.credentials = {
          [variable]: { ...PRESETS[preset].credentials[variable], login: { ...login, tokenUrl } },
        };
      }
      const root = directory({
        "policy.json": JSON.stringify(policy),
        "ca.pem": model.ca,
        "project/greeting.txt": "helo\n",
        [login ? from.replace("file:~", "home") : "home/.profile"]: login ? JSON.stringify(agent.login) : "",
      });
      const options = { cwd: join(root, "project"), env: { HOME: join(root, "home"), [variable]: SECRET } };

      const command = ["sh", "-c", `PATH=${path}:$PATH exec ${agent.command} "Fix the typo"`];
      const { child, output, done } = startCli(["run", "--policy", "../policy.json", "--", ...command], options);
      child.stdout.on("data", () => output.stdout.includes(REPLY[0].trim()) && shown());
      const { exitCode, stdout, stderr } = await done;
      expect(exitCode, stderr).toBe(0);
      expect(stdout).toContain(REPLY.join(""));
      expect(model.turns).toHaveLength(2);
      for (const headers of model.turns) expect(JSON.stringify(headers)).toContain(SECRET);

      const events = await logOf();
      expect(events[0]).toMatchObject({ type: "run.start", isolation: "gvisor" });
      const refused = events.filter(({ type, decision }) => decision === "deny" && type !== "syscall");
      expect(refused.map(({ target, path = "" }) => target + path)).toEqual([]);

      const read = (file) => readFileSync(join(options.cwd, file), "utf8");
      expect(read("greeting.txt")).toBe("helo\n");
      expect((await cli(["apply", "last"], options)).exitCode).toBe(0);
      expect(read("greeting.txt")).toBe("hello\n");
      expect(read("known.txt")).toMatch(/cofferdam[\da-f]{35}/);
      expect(read("known.txt") + stdout + stderr).not.toContain(SECRET);
    },
  );
});
