import { homedir } from "node:os";
import { join } from "node:path";
import { XMLBuilder, XMLParser, XMLValidator } from "fast-xml-parser";
import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import { guestUrl, hasMadeUpName, type Preset, registryUrl, type Source } from "./preset.ts";
import { basic, readSettings, urlCredentials } from "./settings.ts";
import type { Subject } from "./types.ts";

const CENTRAL = { id: "central", url: "https://repo.maven.apache.org/maven2" };

const CHECKSUM = /\.(?:sha1|md5|sha256|sha512|asc)$/;

/** An element that holds a list of others, and may be empty or absent. */
const listOf = <Item extends z.ZodMiniType>(tag: string, item: Item) =>
  z.pipe(
    z.transform((parent: unknown) => [Object(parent)[tag] ?? []].flat()),
    z.array(item),
  );
const text = z.optional(z.string());
const repository = z.looseObject({ id: z.string(), url: z.string() });
const header = z.object({ name: z.string(), value: z.string() });
const settingsSchema = z.object({
  mirrors: listOf("mirror", z.object({ id: z.string(), url: z.string(), mirrorOf: z.string(), blocked: text })),
  servers: listOf(
    "server",
    z.object({
      id: z.string(),
      username: text,
      password: text,
      configuration: listOf("httpHeaders", listOf("property", header)),
    }),
  ),
  activeProfiles: listOf("activeProfile", z.string()),
  profiles: listOf(
    "profile",
    z.object({
      id: text,
      activation: listOf("activeByDefault", z.string()),
      repositories: listOf("repository", repository),
      pluginRepositories: listOf("pluginRepository", repository),
    }),
  ),
});
type Settings = z.output<typeof settingsSchema>;
type Repository = z.output<typeof repository>;

export const preset: Preset = {
  async resolve(override) {
    const file = join(homedir(), ".m2/settings.xml");
    const settings = readMavenSettings(file);
    const addressOf = ({ id, url }: Repository) => registryUrl(url, `the url of "${id}" in ${file}`);
    const active = settings.profiles.filter(
      ({ id = "", activation }) => settings.activeProfiles.includes(id) || activation.includes("true"),
    );
    const repositories = active.flatMap((profile) => profile.repositories).filter(isRemote);
    const plugins = active.flatMap((profile) => profile.pluginRepositories).filter(isRemote);

    const own = settings.mirrors.filter((mirror) => mirror.blocked !== "true" && isRemote(mirror));
    const known = override && own.find((mirror) => addressOf(mirror).href === registryUrl(override, "url").href);
    const mirrors = override ? [{ id: known ? known.id : "cofferdam", url: override, mirrorOf: "*" }] : own;
    // Each other repository becomes its own mirror, or Maven would block plain http to a made-up name.
    const direct = [...new Map([CENTRAL, ...plugins, ...repositories].map((it) => [it.id, it])).values()]
      .filter((it) => !mirrors.some(({ mirrorOf }) => isMirrored(mirrorOf, it.id, addressOf(it))))
      .map(({ id, url }) => ({ id, url, mirrorOf: id }));

    const sources = [...mirrors, ...direct].map((it): Source => {
      const url = addressOf(it);
      return { url, credentials: credentialsFor(it.id, settings, file) ?? urlCredentials(url), locate };
    });
    const inside = (list: Repository[]) => list.map((it) => ({ ...it, url: guestUrl(addressOf(it)).href }));
    const profile = {
      id: "cofferdam",
      repositories: { repository: inside(repositories) },
      pluginRepositories: { pluginRepository: inside(plugins) },
    };
    const guest = new XMLBuilder({ format: true }).build({
      settings: {
        mirrors: { mirror: inside([...mirrors, ...direct]) },
        profiles: { profile },
        activeProfiles: { activeProfile: profile.id },
      },
    });
    return { sources, setup: { env: {}, files: { "~/.m2/settings.xml": guest } }, hostPaths: [file] };
  },
};

/** A package is `group:artifact`. */
function locate(path: string): Subject | undefined {
  if (!/^[\w.+~/-]+$/.test(path)) return undefined;
  const parts = path.split("/");
  const file = parts.pop()?.replace(CHECKSUM, "") ?? "";
  if (file === "maven-metadata.xml") {
    const version = parts.at(-1)?.endsWith("-SNAPSHOT") ? parts.pop() : undefined;
    // Without a version, a group's list of plugins cannot be told from an artifact's list of versions.
    return version ? subjectOf(parts, version) : {};
  }
  const version = parts.pop() ?? "";
  // A snapshot's files have a time in the place of "SNAPSHOT".
  return file.startsWith(`${parts.at(-1)}-${version.replace(/SNAPSHOT$/, "")}`) ? subjectOf(parts, version) : undefined;
}

function subjectOf(parts: string[], version: string): Subject | undefined {
  return parts.length < 2 ? undefined : { package: `${parts.slice(0, -1).join(".")}:${parts.at(-1)}`, version };
}

function isRemote({ url }: Repository): boolean {
  return !url.startsWith("file:");
}

function isMirrored(mirrorOf: string, id: string, url: URL): boolean {
  const patterns = mirrorOf.split(",").map((pattern) => pattern.trim());
  const external = hasMadeUpName(url) ? [] : ["external:*", `external:${url.protocol}*`];
  return !patterns.includes(`!${id}`) && ["*", id, ...external].some((pattern) => patterns.includes(pattern));
}

function credentialsFor(id: string, { servers }: Settings, file: string): Record<string, string> | undefined {
  const server = servers.find((candidate) => candidate.id === id);
  if (!server) return undefined;
  if (/\{[\w+/=]{20,}\}/.test(server.password ?? "")) {
    throw new CofferdamError(
      "egress",
      `the password of "${id}" in ${file} is encrypted, which the preset cannot read`,
      {
        fix: `Refer to a variable there instead: \${env.NAME}`,
      },
    );
  }
  const headers = server.configuration.flat().map(({ name, value }) => [name.toLowerCase(), value]);
  return { ...(server.username && basic(server.username, server.password ?? "")), ...Object.fromEntries(headers) };
}

function readMavenSettings(file: string): Settings {
  const xml = readSettings(file) ?? "<settings/>";
  const invalid = (what: string) =>
    new CofferdamError("egress", `${file} is not valid Maven settings: ${what}`, { fix: "Correct that file." });
  const checked = XMLValidator.validate(xml);
  if (checked !== true) throw invalid(`see line ${checked.err.line}`);
  const parser = new XMLParser({
    parseTagValue: false,
    htmlEntities: true,
    tagValueProcessor: (_, value) => value.replace(/\$\{env\.(\w+)\}/g, (whole, name) => process.env[name] ?? whole),
  });
  const empty = Object.fromEntries(Object.keys(settingsSchema.shape).map((key) => [key, ""]));
  const parsed = settingsSchema.safeParse({ ...empty, ...parser.parse(xml).settings });
  if (!parsed.success) throw invalid(`${parsed.error.issues[0]?.path.join(".")} is missing or repeated`);
  return parsed.data;
}
