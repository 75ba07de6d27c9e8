/** Which files are likely secrets, and what the sandbox sees in their place. */
import { existsSync } from "node:fs";
import { basename, dirname, relative } from "node:path";
import { encode } from "../../../bytes.ts";
import { errnoOf } from "../../../errors.ts";
import { isWithin } from "../../../paths.ts";
import { readSmall, statOf } from "../files.ts";
import { lineage } from "../lineage.ts";
import type { MountOptions } from "../types.ts";
import { blank } from "./blank.ts";
import { realOf } from "./places.ts";
import type { Sighting } from "./walk.ts";

const words = (list: string) => list.trim().split(/\s+/);

const DIRECTORIES = words(".ssh .aws .azure .gnupg .kube");
const BY_NAME = words(`
  .env .env.* .env-* .env_* .env~ *.env .dev.vars .netrc _netrc .git-credentials .pgpass .my.cnf .vault-token .pypirc
  .s3cfg .htpasswd master.key *.p12 *.pfx *.jks *.kdbx *.tfstate *.tfstate.backup`);
const BY_CONTENT = words(`
  *.pem *.key *.p8 *.ppk *.asc id_* *_rsa *_ed25519 *_ecdsa *_key *-key *credentials* *secret*.json
  *service*account*.json *adminsdk*.json *key.json auth.json config.json *kubeconfig* secrets.y*ml secrets.toml
  *.tfvars .envrc`);
const BLANKED = words(".npmrc .yarnrc .yarnrc.yml pip.conf .gitconfig config config.worktree");
/** What people and their tools most often create beside a project's code. The walk's globs cover each. */
const LIKELY_LATER = words(`
  .env .env.local .env.development .env.development.local .env.production .env.production.local .dev.vars .envrc .npmrc`);
/** Each takes a start some tenths of a millisecond. */
const MOST_PROJECTS = 16;

/** Lower-case globs for the walk, which takes up to 64. */
export const SECRET_NAMES = [...DIRECTORIES, ...BY_NAME, ...BY_CONTENT, ...BLANKED];

const anyOf = (globs: string[]) =>
  new RegExp(`^(${globs.map((glob) => glob.replaceAll(".", "\\.").replaceAll("*", ".*")).join("|")})$`, "is");
const SECRET_NAME = anyOf(BY_NAME);
const SETTINGS_NAME = anyOf(BLANKED);
const TEMPLATE = /(^|[._-])(example|sample|template|tmpl|tpl|dist|defaults?|schema)([._-]|$)/i;
/** Of these, `dist` is a certificate for distribution, and `default` is Terraform's first workspace. */
const NEVER_TEMPLATE = /\.(p12|pfx|jks|kdbx|tfstate|tfstate\.backup)$/i;
const SOURCE_CODE = /\.([cm]?[jt]sx?|py|pyc|rb|go|rs|java|class|kt|cs|php|c|h|cc|cpp|md|rst|html|map)$/i;
/** What a package manager installed is public, and its test keys are needed. */
const INSTALLED = /\/(node_modules|site-packages)\//;

const PRIVATE_KEY = /-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY|^PuTTY-User-Key-File|^AGE-SECRET-KEY-/m;
const ASSIGNED_SECRET =
  /(token|secret|passw(or)?d|(api|access|secret)[_-]?key|key-data|\bauth)["']?[ \t]*[:=][ \t]*["']?[\w+/.~-][^\s"']{7}/i;

/** Each masked path, with the content that stands in for it or null where it is hidden. */
export type Masks = Map<string, Buffer | null>;

/** Without its NULs, a secret in UTF-16 reads like any other. */
const textOf = (content: Buffer) => content.toString("latin1").replaceAll("\0", "");

const isInGitDirectory = (path: string) => existsSync(encode(`${dirname(path)}/HEAD`));
/** A branch may have any name. */
const isRef = (path: string) => lineage(path).some((above) => /\/(refs|logs)$/.test(above) && isInGitDirectory(above));

/** `path` is what the name promises, and `real` is where a symlink of that name leads. */
function judgeFile(path: string, real: string): Buffer | null | undefined {
  const name = basename(path).toLowerCase();
  if (SOURCE_CODE.test(name)) return undefined;
  if (SECRET_NAME.test(name)) return TEMPLATE.test(name) && !NEVER_TEMPLATE.test(name) ? undefined : null;
  const text = textOf(readSmall(real) ?? Buffer.of());
  if (PRIVATE_KEY.test(text)) return null;
  if (TEMPLATE.test(name)) return undefined;
  if (SETTINGS_NAME.test(name) && (name !== "config" || isInGitDirectory(path))) return blank(text);
  if (/^(config|auth)\.json$/.test(name)) {
    // These names are as often an application's settings or its translations.
    return /"(auths|refresh_token|http-basic|github-oauth|OPENAI_API_KEY)"\s*:/.test(text) ? null : undefined;
  }
  if (/\/credentials\/[^/]+\.key$/.test(path)) return null;
  return name !== "config" && ASSIGNED_SECRET.test(text) ? null : undefined;
}

function judge({ kind, path }: Sighting, real: string): Buffer | null | undefined {
  if (kind === "directory" || (kind === "link" && statOf(real)?.isDirectory())) {
    return DIRECTORIES.includes(basename(path).toLowerCase()) ? null : undefined;
  }
  if (DIRECTORIES.includes(basename(path).toLowerCase()) || isRef(path)) return undefined;
  try {
    return judgeFile(path, real);
  } catch (error) {
    // A file that we may not read is closed to the sandbox too.
    if (errnoOf(error) === "EACCES") return undefined;
    throw error;
  }
}

async function revealer({ path: top, reveal }: MountOptions): Promise<(path: string) => boolean> {
  if (reveal.length === 0) return () => false;
  const patterns = reveal.map((entry) =>
    entry.startsWith("/") ? relative(top, entry) : entry.replace(/^\.\/|\/$/g, ""),
  );
  const matches = (await import("picomatch")).default(patterns, { dot: true, nonegate: true });
  return (path) => lineage(relative(top, path), "").some((name) => patterns.includes(name) || matches(name));
}

export async function findSecrets(sightings: Sighting[], roots: string[], options: MountOptions): Promise<Masks> {
  const isRevealed = await revealer(options);
  const isBelowRoot = (path: string) => roots.some((root) => path !== root && isWithin(path, root));
  const masks: Masks = new Map();
  for (const sighting of sightings) {
    const { kind, path } = sighting;
    // A directory that cannot be listed may still be entered, and nobody has looked at what it holds.
    if (kind === "socket" || kind === "closed") masks.set(path, null);
    else if (!INSTALLED.test(path.slice(options.path.length)) && !isRevealed(path)) {
      const real = kind === "link" ? realOf(path) : path;
      const mask = isBelowRoot(real) && statOf(real) ? judge(sighting, real) : undefined;
      if (mask !== undefined && masks.get(real) !== null) masks.set(real, mask);
    }
  }
  for (const path of options.hide.map(realOf)) if (isBelowRoot(path) && statOf(path)) masks.set(path, null);
  for (const path of masks.keys()) if (lineage(dirname(path)).some((above) => masks.has(above))) masks.delete(path);
  return masks;
}

/** Whether a file of this name that the host creates during a run may be out of the sandbox's sight. */
export const isLikelyLater = (name: string) => LIKELY_LATER.includes(name);

/**
 * The host's directory is a live layer, so a file that it gets after the walk would show. These masks lie over names
 * that are still free: at the top, and beside each `.env` file or template, the shallowest first.
 */
export async function maskInAdvance(sightings: Sighting[], secrets: Masks, options: MountOptions): Promise<Masks> {
  const { path: top } = options;
  const isRevealed = await revealer(options);
  const isOpen = (path: string) => !lineage(path).some((above) => secrets.has(above));
  const projects = sightings
    .filter(({ kind, path }) => kind === "file" && /\/\.env(\.[^/]*)?$/.test(path))
    .map(({ path }) => dirname(path))
    .filter((path) => isWithin(path, top) && !INSTALLED.test(`${path.slice(top.length)}/`) && isOpen(path))
    .sort()
    .sort((a, b) => a.split("/").length - b.split("/").length);
  const taken = new Set(sightings.map(({ path }) => path));
  const paths = [...new Set([top, ...projects])]
    .slice(0, 1 + MOST_PROJECTS)
    .flatMap((directory) => LIKELY_LATER.map((name) => `${directory}/${name}`));
  return new Map(paths.filter((path) => !taken.has(path) && !isRevealed(path)).map((path) => [path, null]));
}
