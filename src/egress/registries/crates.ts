import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { parse, stringify, TomlError } from "smol-toml";
import * as z from "zod/mini";
import { CofferdamError, messageOf } from "../../errors.ts";
import { hostRequest } from "../../host-request.ts";
import { guestUrl, hasMadeUpName, type Preset, registryUrl, type Source } from "./preset.ts";
import { certificatesAt, ownPath, readSettings } from "./settings.ts";
import type { Subject } from "./types.ts";

const PUBLIC_INDEX = "https://index.crates.io/";
const PUBLIC_DOWNLOADS = "https://static.crates.io/crates";

const INDEX_FILE = /^(?:[12]|3\/[\w-]|[\w-]{2}\/[\w-]{2})\/([\w-]+)$/;
/** What may stand for each marker in an index's `dl` template. */
const MARKERS: Record<string, string> = {
  crate: String.raw`[\w-]+`,
  version: String.raw`\d+\.\d+\.\d+[\w.+-]*`,
  prefix: String.raw`(?:[12]|3/[\w-]|[\w-]{2}/[\w-]{2})`,
  lowerprefix: String.raw`(?:[12]|3/[\w-]|[\w-]{2}/[\w-]{2})`,
  "sha256-checksum": String.raw`[\da-f]{64}`,
};

const text = z.optional(z.string());
const settingsSchema = z.object({
  source: z._default(z.record(z.string(), z.object({ registry: text, "replace-with": text })), {}),
  registries: z._default(z.record(z.string(), z.object({ index: text, token: text })), {}),
  http: z.optional(z.object({ cainfo: text })),
});
type Settings = z.output<typeof settingsSchema>;

export const preset: Preset = {
  normalise: (name) => name.toLowerCase().replaceAll("_", "-"),
  async resolve(override) {
    const home = ownPath(process.env.CARGO_HOME) ?? join(homedir(), ".cargo");
    const [configFile = "", tokenFile = ""] = ["config", "credentials"].map((name) =>
      existsSync(join(home, name)) ? join(home, name) : join(home, `${name}.toml`),
    );
    const config = readToml(configFile);
    const named = namedRegistries(config, readToml(tokenFile));
    const ca = certificatesAt(process.env.CARGO_HTTP_CAINFO ?? config.http?.cainfo);
    const main = registryUrl(override ?? mainIndex(config, named, configFile), `the index in ${configFile}`);

    // Source replacement keeps the real addresses in Cargo.lock.
    const source: Record<string, object> = {};
    if (main.href !== PUBLIC_INDEX) {
      const twin = named.find(({ url }) => url.href === main.href);
      source["crates-io"] = { "replace-with": twin && hasMadeUpName(main) ? `${twin.name}-inside` : "cofferdam" };
      if (!twin || !hasMadeUpName(main)) source.cofferdam = { registry: `sparse+${guestUrl(main)}` };
    }
    for (const { name, url } of named.filter(({ url }) => hasMadeUpName(url))) {
      source[`${name}-outside`] = { registry: sparse(url), "replace-with": `${name}-inside` };
      source[`${name}-inside`] = { registry: `sparse+${guestUrl(url)}` };
    }
    const registries = Object.fromEntries(named.map(({ name, url }) => [name, { index: sparse(url) }]));

    const indexes = new Map([{ url: main, token: undefined }, ...named].map((it) => [it.url.href, it]));
    const sources = await Promise.all([...indexes.values()].map(({ url, token }) => sourcesOf(url, token, ca)));
    const files = { "~/.cargo/config.toml": stringify({ source, registries }) };
    return { sources: sources.flat(), setup: { env: {}, files }, hostPaths: [configFile, tokenFile] };
  },
};

function sparse(url: URL): string {
  return `sparse+${url.origin}${url.pathname}`;
}

/** Those with a sparse index. One kept in git is fetched by POST, which no preset allows. */
function namedRegistries(config: Settings, tokens: Settings) {
  const variable = (name: string, key: string) =>
    process.env[`CARGO_REGISTRIES_${name.toUpperCase().replaceAll("-", "_")}_${key}`];
  const names = Object.keys(config.registries);
  for (const key of Object.keys(process.env)) {
    const name = /^CARGO_REGISTRIES_(\w+)_INDEX$/.exec(key)?.[1]?.toLowerCase();
    if (name && !names.some((known) => known.toLowerCase().replaceAll("-", "_") === name)) {
      names.push(name.replaceAll("_", "-"));
    }
  }
  return names.flatMap((name) => {
    const index = variable(name, "INDEX") ?? config.registries[name]?.index;
    if (!index?.startsWith("sparse+")) return [];
    const token = variable(name, "TOKEN") ?? tokens.registries[name]?.token ?? config.registries[name]?.token;
    return [{ name, token, url: registryUrl(index.slice("sparse+".length), `the index of Cargo's "${name}"`) }];
  });
}

function mainIndex({ source }: Settings, named: { name: string; url: URL }[], file: string): string {
  const chain = new Set(["crates-io"]);
  for (const name of chain) chain.add(source[name]?.["replace-with"] ?? name);
  const name = [...chain].at(-1) ?? "";
  if (name === "crates-io") return PUBLIC_INDEX;
  const index = /^sparse\+(.+)/.exec(source[name]?.registry ?? "")?.[1];
  const address = index ?? named.find((registry) => registry.name === name)?.url.href;
  if (address) return address;
  throw new CofferdamError("egress", `${file} replaces crates.io with "${name}", which is no sparse registry`, {
    fix: "Give it a sparse+https:// index, or give the registry rule a `url`.",
  });
}

/** An index says in its `config.json` where the downloads are, so that is asked first. */
async function sourcesOf(url: URL, token: string | undefined, ca: string[]): Promise<Source[]> {
  const credentials = token ? { authorization: token } : undefined;
  let template: string;
  try {
    template = url.href === PUBLIC_INDEX ? PUBLIC_DOWNLOADS : await askForDownloads(url, credentials, ca);
  } catch (error) {
    // One registry that is down must not stop builds that never use it.
    const refused = `the index at ${url.host} could not be read when the run started: ${messageOf(error)}`;
    return [{ url, locate: (path) => (path === "config.json" || INDEX_FILE.test(path) ? { refused } : undefined) }];
  }
  if (!template.includes("{")) template += "/{crate}/{version}/download";
  const cut = template.lastIndexOf("/", template.indexOf("{")) + 1;
  const [root, rest] = [new URL(template.slice(0, cut)), template.slice(cut)];
  // Another host is only the registry's word, not the user's: it gets no endpoint and no token.
  const own = root.origin === url.origin;
  const served = own || root.href === `${PUBLIC_DOWNLOADS}/`;

  // With no `api`, Cargo itself declines to publish, and with no `auth-required` it wants no token.
  const body = JSON.stringify({ dl: served ? `${guestUrl(root)}${rest}` : template });
  const answer = async () => ({ status: 200, headers: { "content-type": "application/json" }, body });
  const index: Source = {
    url,
    ca,
    credentials,
    locate(path) {
      const name = INDEX_FILE.exec(path)?.[1];
      if (name) return { package: name };
      return path === "config.json" ? { answer } : undefined;
    },
  };
  return served
    ? [index, { url: root, ca, credentials: own ? credentials : undefined, locate: locator(rest) }]
    : [index];
}

async function askForDownloads(url: URL, headers: Record<string, string> | undefined, ca: string[]): Promise<string> {
  const { status, text } = await hostRequest(new URL("config.json", url), { headers, ca, deadline: 10_000 });
  if (status !== 200) throw new Error(`config.json has status ${status}`);
  const config = z.object({ dl: z.url().check(z.regex(/^https?:\/\/[^/{]+(\/|$)/)) });
  return config.parse(JSON.parse(text)).dl;
}

function locator(template: string): (path: string) => Subject | undefined {
  const seen = new Set<string>();
  const source = template.replace(/\{([\w-]+)\}|\W/g, (whole, marker?: string) => {
    if (!marker) return `\\${whole}`;
    const group = marker.replaceAll("-", "");
    if (seen.has(group)) return `\\k<${group}>`;
    seen.add(group);
    return `(?<${group}>${MARKERS[marker]})`;
  });
  const pattern = new RegExp(`^${source}$`);
  return (path) => {
    const found = pattern.exec(path)?.groups;
    return found?.crate ? { package: found.crate, version: found.version } : undefined;
  };
}

function readToml(file: string): Settings {
  const toml = readSettings(file) ?? "";
  try {
    return settingsSchema.parse(parse(toml));
  } catch (error) {
    // The parser's own message quotes the line, which may hold a token.
    const where = error instanceof TomlError ? `see line ${error.line}` : "a source or registry has a wrong type";
    throw new CofferdamError("egress", `${file} is not valid Cargo settings: ${where}`, { fix: "Correct that file." });
  }
}
