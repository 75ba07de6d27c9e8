/** The user's login for a registry, from Docker's settings: a credential helper's, or the one in config.json. */
import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import * as z from "zod/mini";
import { findProgram, hostPath, leadsThrough } from "../../programs.ts";
import { imageError } from "./errors.ts";
import { DOCKER_HUB } from "./reference.ts";

const HUB_KEY = "https://index.docker.io/v1/";
const HELPER_DEADLINE_MS = 60_000;

export interface Login {
  /** USER:PASSWORD, in base64. */
  basic?: string;
  /** An OAuth refresh token, for the registry's token service. */
  identityToken?: string;
  /** A token for the registry itself. */
  registryToken?: string;
}

const text = z.nullish(z.string());
const entrySchema = z.object({ auth: text, username: text, password: text, identitytoken: text, registrytoken: text });
const settingsSchema = z.object({
  auths: z.nullish(z.record(z.string(), entrySchema)),
  credHelpers: z.nullish(z.record(z.string(), z.string())),
  credsStore: text,
});
const answerSchema = z.object({ Username: z.string(), Secret: z.string() });

const basic = (user: string, password: string) => Buffer.from(`${user}:${password}`).toString("base64");

/** A parser's message would quote the text, which holds passwords. */
export function parseQuietly<Schema extends z.ZodMiniType>(schema: Schema, json: string): z.output<Schema> | undefined {
  try {
    return z.parse(schema, JSON.parse(json));
  } catch {
    return undefined;
  }
}

/** Docker takes a key with a scheme and a path as well as a bare host. */
function entryFor<Value>(table: Record<string, Value> | null | undefined, registry: string): Value | undefined {
  const hostOf = (key: string) => key.toLowerCase().replace(/^https?:\/\/|\/.*$/g, "");
  const hosts = registry === DOCKER_HUB ? [hostOf(HUB_KEY), DOCKER_HUB] : [registry];
  const entries = Object.entries(table ?? {});
  return (entries.find(([key]) => key === registry) ?? entries.find(([key]) => hosts.includes(hostOf(key))))?.[1];
}

async function askHelper(suffix: string, registry: string, workspace?: string): Promise<Login | undefined> {
  const name = `docker-credential-${suffix}`;
  const program = suffix.includes("/") ? undefined : findProgram(name, hostPath());
  if (!program || (workspace && leadsThrough(program, workspace))) {
    const fix = "Install it, or take it out of Docker's config.json.";
    throw imageError(`${name}, which Docker's settings name, is not on PATH outside the workspace`, fix);
  }
  const { failed, output } = await new Promise<{ failed: boolean; output: string }>((resolve) => {
    const child = execFile(program, ["get"], { cwd: "/", timeout: HELPER_DEADLINE_MS }, (error, output) =>
      resolve({ failed: error !== null, output }),
    );
    child.stdin?.on("error", () => {}).end(registry === DOCKER_HUB ? HUB_KEY : registry);
  });
  if (failed && output.includes("credentials not found")) return undefined;
  const answer = failed ? undefined : parseQuietly(answerSchema, output);
  if (!answer) throw imageError(`${name} gave no login for ${registry}`, `Log in again: docker login ${registry}`);
  const { Username, Secret } = answer;
  if (!Secret) return undefined;
  return Username === "<token>" ? { identityToken: Secret } : { basic: basic(Username, Secret) };
}

export async function loginFor(registry: string, workspace?: string): Promise<Login> {
  const path = join(process.env.DOCKER_CONFIG || join(homedir(), ".docker"), "config.json");
  const json = existsSync(path) ? new TextDecoder().decode(readFileSync(path)).trim() : "";
  const settings = parseQuietly(settingsSchema, json || "{}");
  if (!settings) throw imageError(`${path} is not the JSON that Docker writes`, "Correct it, or move it away.");
  const helper = entryFor(settings.credHelpers, registry) ?? settings.credsStore;
  const kept = helper && (await askHelper(helper, registry, workspace));
  if (kept) return kept;
  const { auth, username, password, identitytoken, registrytoken } = entryFor(settings.auths, registry) ?? {};
  return {
    basic: auth?.trim() || (username && password ? basic(username, password) : undefined),
    identityToken: identitytoken || undefined,
    registryToken: registrytoken || undefined,
  };
}
