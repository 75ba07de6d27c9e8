/** What each known agent CLI needs. docs/agents.md gives the reason for every entry. */
import type { CredentialsInput } from "./credentials/index.ts";
import type { PresetName } from "./types.ts";

/** Part of a policy, under whatever the user's own says. */
export interface Preset {
  /** Names the agent and its home. */
  agent: string;
  allow: string[];
  credentials: CredentialsInput;
  env: Record<string, string>;
  /** The host's variable that holds the API key, unless a login is used. */
  key?: string;
}

function withKey(agent: string, key: string, hosts: string[], env: Record<string, string>): Preset {
  return { agent, key, allow: hosts, credentials: { [key]: { from: `env:${key}`, hosts } }, env };
}

export const PRESETS: Readonly<Record<PresetName, Preset>> = {
  "claude-code": withKey("claude-code", "ANTHROPIC_API_KEY", ["api.anthropic.com:443"], {}),
  "claude-code:login": withKey("claude-code", "ANTHROPIC_API_KEY", ["api.anthropic.com:443"], {}),
  codex: withKey("codex", "OPENAI_API_KEY", ["api.openai.com:443"], {}),
  "codex:login": withKey("codex", "OPENAI_API_KEY", ["api.openai.com:443"], {}),
  gemini: withKey("gemini", "GEMINI_API_KEY", ["generativelanguage.googleapis.com:443"], {}),
  "gemini:login": withKey("gemini", "GEMINI_API_KEY", ["generativelanguage.googleapis.com:443"], {}),
};

export const PRESET_NAMES = Object.keys(PRESETS) as PresetName[];
