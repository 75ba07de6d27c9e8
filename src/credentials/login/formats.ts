/** How each program keeps its login. A look-alike copies only the fields named here: the files hold other secrets. */
import { decodeJwt } from "jose";
import type { LoginSettings } from "../../policy/credentials/index.ts";

/** How long Codex itself uses a token that does not say when it expires. */
const CODEX_REFRESH_MS = 8 * 24 * 3_600_000;

export type Json = Record<string, unknown>;

export interface Tokens {
  access: string;
  refresh?: string;
  id?: string;
  /** In milliseconds since the epoch. */
  expiresAt: number;
}

export interface Format {
  path?: string;
  tokenUrl?: string;
  clientId?: string;
  /** The refresh is sent as JSON, where the standard has a form. */
  json?: boolean;
  /** The program carries a client secret of its own, the same in every copy, and sends it in the form. */
  builtInSecret?: boolean;
  /** How a person gets a new login. */
  logIn: string;
  read(file: Json): { access: unknown; refresh: unknown; id?: unknown; expiresAt: unknown };
  /** `file` with these tokens in it. */
  write(file: Json, tokens: Tokens): Json;
  /** The fields that the program needs and that are no secret. */
  harmless(file: Json): Json;
}

export function objectOf(value: unknown): Json {
  return typeof value === "object" && value !== null ? (value as Json) : {};
}

export function pick(value: unknown, keys: string[]): Json {
  return Object.fromEntries(Object.entries(objectOf(value)).filter(([key]) => keys.includes(key)));
}

/** Unverified. Empty for a token that is no JWT. */
export function claimsOf(token: unknown): Json {
  try {
    return decodeJwt(String(token));
  } catch {
    return {};
  }
}

function standardFields({ access, refresh, id }: Tokens): Json {
  return { access_token: access, refresh_token: refresh, id_token: id };
}

function standardTokens(fields: Json) {
  return { access: fields.access_token, refresh: fields.refresh_token, id: fields.id_token };
}

/** Milliseconds in each unit of `expires_at`, which many programs save as JavaScript counts time. */
const unitOf = (file: Json) => (Number(file.expires_at) > 1e11 ? 1 : 1000);

export const FORMATS: Record<LoginSettings["format"], Format> = {
  "claude-code": {
    path: "~/.claude/.credentials.json",
    tokenUrl: "https://platform.claude.com/v1/oauth/token",
    clientId: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
    json: true,
    logIn: "run claude outside the sandbox, then /login",
    read(file) {
      const { accessToken, refreshToken, expiresAt } = objectOf(file.claudeAiOauth);
      return { access: accessToken, refresh: refreshToken, expiresAt };
    },
    write: (file, { access, refresh, expiresAt }) => ({
      ...file,
      claudeAiOauth: { ...objectOf(file.claudeAiOauth), accessToken: access, refreshToken: refresh, expiresAt },
    }),
    harmless: (file) => ({ claudeAiOauth: pick(file.claudeAiOauth, ["scopes", "subscriptionType", "rateLimitTier"]) }),
  },
  codex: {
    path: "~/.codex/auth.json",
    tokenUrl: "https://auth.openai.com/oauth/token",
    clientId: "app_EMoamEEZ73f0CkXaXp7hrann",
    json: true,
    logIn: "run codex login outside the sandbox",
    read(file) {
      const tokens = standardTokens(objectOf(file.tokens));
      const stated = Number(claimsOf(tokens.access).exp) * 1000;
      return { ...tokens, expiresAt: stated || Date.parse(String(file.last_refresh)) + CODEX_REFRESH_MS };
    },
    write: (file, tokens) => ({
      ...file,
      tokens: { ...objectOf(file.tokens), ...standardFields(tokens) },
      last_refresh: new Date().toISOString(),
    }),
    harmless: (file) => ({
      ...pick(file, ["auth_mode"]),
      OPENAI_API_KEY: null,
      tokens: pick(file.tokens, ["account_id"]),
    }),
  },
  gemini: {
    path: "~/.gemini/oauth_creds.json",
    tokenUrl: "https://oauth2.googleapis.com/token",
    clientId: "681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com",
    builtInSecret: true,
    logIn: "run gemini outside the sandbox, and sign in",
    read: (file) => ({ ...standardTokens(file), expiresAt: file.expiry_date }),
    write: (file, tokens) => ({ ...file, ...standardFields(tokens), expiry_date: tokens.expiresAt }),
    harmless: (file) => pick(file, ["scope", "token_type"]),
  },
  oauth: {
    logIn: "save a new token response in that file",
    read: (file) => ({
      ...standardTokens(file),
      expiresAt: Number(file.expires_at ?? claimsOf(file.access_token).exp) * unitOf(file),
    }),
    write: (file, tokens) => ({
      ...file,
      ...standardFields(tokens),
      expires_in: Math.floor((tokens.expiresAt - Date.now()) / 1000),
      expires_at: Math.floor(tokens.expiresAt / unitOf(file)),
    }),
    harmless: (file) => pick(file, ["scope", "token_type"]),
  },
};
