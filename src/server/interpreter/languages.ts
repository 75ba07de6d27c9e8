/** How each language's kernel is started and spoken to. Its source goes in on standard input, so it needs no file. */
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { HELPER_PATH } from "../../paths.ts";
import { ServerError } from "../errors.ts";
import { asciiJson } from "./ascii.ts";

/** Without `code`, it only asks for a sign of life. */
export interface Request {
  mark: string;
  code?: string;
  env?: Record<string, string>;
}

export interface Dialect {
  command: string[];
  source: string;
  request(request: Request): string;
}

let built: { python: Record<string, string>; javascript: string; bash: string } | undefined;

function kernels(): NonNullable<typeof built> {
  built ??= JSON.parse(readFileSync(join(dirname(HELPER_PATH), "kernels.json"), "utf8"));
  return built as NonNullable<typeof built>;
}

const line = (value: object) => `\n${asciiJson(value)}\n`;

/** The kernel's own imports must not find a `json.py` of the user's. */
const PYTHON = `import sys; sys.path[:] = filter(None, sys.path); import json, os
requests = open(os.dup(0), "rb"); requests.readline(); kernel = json.loads(requests.readline())
exec(compile(kernel["sources"]["boot"], "<_cofferdam>", "exec")); boot(requests, kernel)`;

/** It reads no further than the source, since the first request follows at once. */
const NODE = (size: number) => `{ const source = Buffer.alloc(${size}), kernel = {};
for (let at = 0, got = 1; got && at < source.length; at += got) got = fs.readSync(0, source, at, source.length - at);
const { javascript, ...settings } = JSON.parse(source);
new Function("module", "require", javascript)(kernel, require); kernel.exports.serve(settings); }`;

function javascript(isTyped: boolean, memory: number) {
  const source = line({ javascript: kernels().javascript, memory, isTyped });
  return { command: ["node", "-e", NODE(source.length)], source, request: line };
}

const quoted = (text: string) => `'${text.replaceAll("'", "'\\''")}'`;

function bashRequest({ mark, code, env = {} }: Request): string {
  const variables = Object.entries(env)
    .filter(([name]) => /^[a-z_]\w*$/i.test(name))
    .map(([name, value]) => quoted(`${name}=${value}`));
  const script = quoted((code ?? "").replace(/^\ufeff|\0|\r(?=\n)/g, ""));
  const cell = code === undefined ? ":" : `source <(printf %s ${script}) </dev/null`;
  return `\n__cd_begin ${mark} ${code === undefined ? 0 : 1} ${variables.join(" ")}\n${cell}\n__cd_end\n`;
}

/** `memory` is the size at which the kernel is to give up. */
export const DIALECTS = {
  python: (memory) => ({
    command: ["python3", "-u", "-c", PYTHON],
    source: line({ sources: kernels().python, memory }),
    request: line,
  }),
  javascript: (memory) => javascript(false, memory),
  typescript: (memory) => javascript(true, memory),
  bash: () => ({ command: ["bash", "--noprofile", "--norc", "-s"], source: kernels().bash, request: bashRequest }),
} satisfies Record<string, (memory: number) => Dialect>;

export type Language = keyof typeof DIALECTS;

const ALIASES: Record<string, Language> = { python3: "python", py: "python", js: "javascript", ts: "typescript" };

export const isLanguage = (name: string): name is Language => Object.hasOwn(DIALECTS, name);

export function languageNamed(given: string): Language {
  const name = given.trim().toLowerCase();
  const found = isLanguage(name) ? name : Object.hasOwn(ALIASES, name) && ALIASES[name];
  if (found) return found;
  const known = Object.keys(DIALECTS).join(", ");
  throw new ServerError(
    400,
    `there is no kernel for ${JSON.stringify(given)}; use one of ${known}, or run it as a command`,
  );
}
