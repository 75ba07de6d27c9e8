/** What each known agent CLI needs. docs/agents.md gives the reason for every entry. */
import type { CredentialInput, CredentialsInput } from "./credentials/index.ts";
import type { Policy, PresetName } from "./types.ts";

/** Part of a policy, under whatever the user's own says. */
export interface Preset {
  agent: string;
  /** A login has its own, since the CLI remembers there how it signs in. */
  home: string;
  allow: string[];
  credentials: CredentialsInput;
  env: Record<string, string>;
  seeds: Policy["seeds"];
}

type Settings = Pick<Preset, "env" | "seeds">;
type LoginFormat = NonNullable<CredentialInput["login"]>["format"];

function withKey(agent: string, key: string, hosts: string[], settings: Settings): Preset {
  return { agent, home: agent, allow: hosts, credentials: { [key]: { from: `env:${key}`, hosts } }, ...settings };
}

/** A login opens a whole account, so it is bound to the paths that the CLI works with and not to their hosts. */
function withLogin(agent: LoginFormat, file: string, hosts: string[], refresh: string, settings: Settings): Preset {
  const variable = `${agent.split("-")[0]?.toUpperCase()}_LOGIN`;
  const credentials = { [variable]: { from: `file:${file}`, hosts, login: { format: agent } } };
  return { agent, home: `${agent}-login`, allow: [...hosts, refresh], credentials, ...settings };
}

const claudeCode: Settings = {
  env: { CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" },
  // A first start would otherwise begin a new sign-in, whose tokens would then be inside.
  seeds: { "~/.claude.json": JSON.stringify({ hasCompletedOnboarding: true }) },
};

/** Codex's own sandbox needs namespaces, which a workload may not make. */
const codex = (...signIn: string[]): Settings => ({
  env: {},
  seeds: {
    "/etc/codex/config.toml": [
      'sandbox_mode = "danger-full-access"',
      "check_for_update_on_startup = false",
      "analytics.enabled = false",
      "features.plugins = false",
      "features.apps = false",
      ...signIn,
    ].join("\n"),
  },
});

const gemini = (selectedType: string): Settings => ({
  env: { GEMINI_CLI_TRUST_WORKSPACE: "true" },
  seeds: {
    "~/.gemini/settings.json": JSON.stringify({
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
      privacy: { usageStatisticsEnabled: false },
      security: { auth: { selectedType } },
    }),
  },
});

export const PRESETS: Readonly<Record<PresetName, Preset>> = {
  "claude-code": withKey("claude-code", "ANTHROPIC_API_KEY", ["api.anthropic.com:443"], claudeCode),
  "claude-code:login": withLogin(
    "claude-code",
    "~/.claude/.credentials.json",
    [
      "POST api.anthropic.com:443/v1/messages /v1/messages/count_tokens",
      "GET,HEAD api.anthropic.com:443/api/** /v1/models/**",
    ],
    "POST platform.claude.com:443/v1/oauth/token",
    claudeCode,
  ),
  codex: withKey(
    "codex",
    "OPENAI_API_KEY",
    ["api.openai.com:443"],
    // The built-in provider takes a key from the environment only in `codex exec`.
    codex(
      'model_provider = "openai-key"',
      'model_providers.openai-key = { name = "OpenAI", base_url = "https://api.openai.com/v1", env_key = "OPENAI_API_KEY" }',
    ),
  ),
  "codex:login": withLogin(
    "codex",
    "~/.codex/auth.json",
    ["chatgpt.com:443/backend-api/codex/**", "GET chatgpt.com:443/backend-api/wham/**"],
    "POST auth.openai.com:443/oauth/token",
    codex(),
  ),
  gemini: withKey("gemini", "GEMINI_API_KEY", ["generativelanguage.googleapis.com:443"], gemini("gemini-api-key")),
  "gemini:login": withLogin(
    "gemini",
    "~/.gemini/oauth_creds.json",
    [
      "cloudcode-pa.googleapis.com:443",
      "POST oauth2.googleapis.com:443/tokeninfo",
      "GET www.googleapis.com:443/oauth2/v2/userinfo",
    ],
    "POST oauth2.googleapis.com:443/token",
    gemini("oauth-personal"),
  ),
};

export const PRESET_NAMES = Object.keys(PRESETS) as PresetName[];
