/** The user's own npm settings, with nothing of the workspace's in them. */
import { execFile } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, realpathSync, renameSync, statSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join } from "node:path";
import { promisify } from "node:util";
import { parse } from "ini";
import * as z from "zod/mini";
import { CofferdamError, errnoOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { printable } from "../../text.ts";
import { readSettings } from "./settings.ts";

/** What only npm knows: its built-in registry, and where this installation keeps its settings. */
const answerSchema = z.object({ registry: z.optional(z.string()), userconfig: z.string(), globalconfig: z.string() });
type NpmAnswer = z.output<typeof answerSchema>;
const cacheSchema = z.object({ version: z.literal(1), stamp: z.string(), answer: answerSchema });

const OF_REGISTRIES = /^npm_config_(.*registry.*|\/\/.*|(user|global)config|ca|cafile)$/;

export interface NpmSettings {
  values: Record<string, string>;
  files: string[];
}

export async function npmSettings(): Promise<NpmSettings> {
  const env = ownEnvironment();
  const { registry, userconfig, globalconfig } = await askNpm(env);
  const values: Record<string, string> = registry ? { registry } : {};
  const expand = (text: string) =>
    text.replace(/\$\{([^${}?]+)(\?)?\}/g, (whole, name, optional) => env[name] ?? (optional ? "" : whole));
  // npm will not print a token, so the files that it named are read here.
  for (const file of [globalconfig, userconfig]) {
    for (const [key, value] of Object.entries(parse(readSettings(file) ?? ""))) {
      if (/^(?:@.+:)?registry$/i.test(key) && !key.endsWith("registry")) {
        // Passed over, it would leave private names to the public registry.
        throw new CofferdamError("egress", `${file} has the key \`${printable(key)}\`, which npm ignores`, {
          fix: "Write `registry` in lower case.",
        });
      }
      if (Array.isArray(value)) values[expand(key)] = value.join("\n");
      else if (typeof value !== "object") values[expand(key)] = expand(String(value).trim());
    }
  }
  for (const [name, value] of Object.entries(env)) {
    const key = /^npm_config_(.+)/i.exec(name)?.[1];
    if (key && value) values[key.startsWith("//") ? key : key.replace(/(?!^)_/g, "-").toLowerCase()] = value;
  }
  return { values, files: [globalconfig, userconfig] };
}

/**
 * `npm run` and `npx` export the project's .npmrc as lower-case `npm_config_*` and as NODE_OPTIONS, and put the
 * project's programs first on PATH. Those variables are the user's own only where the project has no such file.
 */
function ownEnvironment(): NodeJS.ProcessEnv {
  const underNpm = process.env.npm_execpath ?? process.env.npm_config_user_agent;
  const project = process.env.npm_config_local_prefix;
  const mixed = !project || (project !== homedir() && existsSync(join(project, ".npmrc")));
  const isOwn = (name: string) => !underNpm || !name.startsWith("npm_") || (!mixed && OF_REGISTRIES.test(name));
  const own = Object.entries(process.env).filter(([name]) => name !== "NODE_OPTIONS" && isOwn(name));
  const path = (process.env.PATH ?? "").split(":").filter((it) => isAbsolute(it) && !it.includes("/node_modules/"));
  return { ...Object.fromEntries(own), PATH: path.join(":") };
}

async function askNpm(env: NodeJS.ProcessEnv): Promise<NpmAnswer> {
  const npm = onPath("npm", env);
  if (!npm) {
    throw new CofferdamError("egress", "the npm preset takes its address from npm, which is not on PATH", {
      fix: "Install npm.",
    });
  }
  const cache = join(stateDirectory(), "cache", "npm.json");
  const known = readCache(cache);
  if (known?.stamp === stampOf(npm, env, known?.answer)) return known.answer;

  // --global makes npm skip the .npmrc of whatever project it finds itself in.
  const flags = ["config", "list", "--json", "--global", "--logs-max=0", "--update-notifier=false"];
  const { stdout } = await promisify(execFile)(npm, flags, { cwd: "/", env, timeout: 30_000 }).catch((error) => {
    throw new CofferdamError("egress", `\`npm config list\` failed (${errnoOf(error) ?? "no answer in 30s"})`, {
      fix: "Run `npm config list --global` to see what is wrong with your npm settings.",
    });
  });
  const answer = answerSchema.parse(JSON.parse(stdout));
  // An address with a password must not be stored. The file or variable that gave it is read anyway.
  if (answer.registry?.includes("@")) answer.registry = undefined;
  // A version manager's shim can start another npm tomorrow with no change to its own file.
  if (basename(realpathSync(npm)) === "npm-cli.js") {
    mkdirSync(dirname(cache), { recursive: true, mode: 0o700 });
    const draft = `${cache}.${randomUUID()}`;
    writeFileSync(draft, JSON.stringify({ version: 1, stamp: stampOf(npm, env, answer), answer }), { mode: 0o600 });
    renameSync(draft, cache);
  }
  return answer;
}

function onPath(program: string, env: NodeJS.ProcessEnv): string | undefined {
  const directories = env.PATH ? env.PATH.split(":") : [];
  return directories.map((directory) => join(directory, program)).find((path) => existsSync(path));
}

function readCache(path: string): z.output<typeof cacheSchema> | undefined {
  try {
    return cacheSchema.parse(JSON.parse(readFileSync(path, "utf8")));
  } catch {
    return undefined;
  }
}

/** Covers everything that npm's answer depends on: npm, Node, each settings file and the variables that those use. */
function stampOf(npm: string, env: NodeJS.ProcessEnv, answer: NpmAnswer | undefined): string {
  const program = realpathSync(npm);
  const settings = [join(program, "../../npmrc"), answer?.userconfig, answer?.globalconfig];
  const texts = settings.map((file) => file && readSettings(file)).join("\0");
  const variables = Object.entries(env).filter(
    ([name]) => /^(npm_config_.*|HOME|PREFIX|DESTDIR)$/i.test(name) || texts.includes(`\${${name}`),
  );
  const node = onPath("node", env);
  const inputs = [program, statSync(program).ctimeMs, node && realpathSync(node), texts, variables.sort()];
  return createHash("sha256").update(JSON.stringify(inputs)).digest("hex");
}
