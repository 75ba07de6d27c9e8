import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { guestUrl, type Preset, registryUrl, type Source } from "./preset.ts";
import {
  certificatesAt,
  configHome,
  netrcCredentials,
  netrcPath,
  ownPath,
  readSettings,
  urlCredentials,
} from "./settings.ts";
import type { Subject } from "./types.ts";

const PUBLIC_INDEX = "https://pypi.org/simple/";
const PUBLIC_FILES = "https://files.pythonhosted.org/packages/";

const PROJECT = /^([a-z\d][\w.-]*)\/?$/i;
/** Each server has its own directories for files, so it is the file's name that says what it is. */
const FILE = /^(?:[\w.+!-]+\/){0,6}([\w.+!-]+?)(?:\.metadata)?$/;
const WHEEL = /^([\w.]+)-(\d[\w.+!]*)(?:-[\w.]+){3,4}\.whl$/;
const SOURCE_ARCHIVE = /^([\w.-]+?)-(\d+(?:[.!+][\w.+!-]*|(?:a|b|rc)\d+)?)\.(?:tar\.gz|tar\.bz2|zip)$/;

/** PEP 503. */
function normalise(name: string): string {
  return name.toLowerCase().replace(/[-_.]+/g, "-");
}

export const preset: Preset = {
  normalise,
  async resolve(override) {
    const files = settingsFiles();
    const setting = settingsOf(files);
    const main = registryUrl(override ?? setting("index-url") ?? PUBLIC_INDEX, "pip's `index-url`");
    // A directory cannot be served. Without it a private name could resolve in public, so only a `url` passes it over.
    const extras = (setting("extra-index-url")?.match(/\S+/g) ?? [])
      .filter((text) => !override || !text.startsWith("file:"))
      .map((text) => registryUrl(text, "pip's `extra-index-url`"));
    const ca = certificatesAt(setting("cert"));

    const sources = [main, ...extras].flatMap((url): Source[] => {
      const credentials = (url.password ? undefined : netrcCredentials(url)) ?? urlCredentials(url);
      const index = { url, ca, credentials, locate: locateProject };
      if (url.href === PUBLIC_INDEX) return [index, { url: new URL(PUBLIC_FILES), ca, locate: locateFile }];
      const root = /\/\+?simple\/$/.test(url.pathname) ? new URL("..", url) : url;
      return [index, { url: root, ca, credentials, locate: locateFile }];
    });

    const plain = [main, ...extras].filter((url) => url.protocol === "http:");
    const env = {
      PIP_INDEX_URL: guestUrl(main).href,
      PIP_DISABLE_PIP_VERSION_CHECK: "1",
      ...(extras.length > 0 && { PIP_EXTRA_INDEX_URL: extras.map(guestUrl).join(" ") }),
      ...(plain.length > 0 && { PIP_TRUSTED_HOST: plain.map((url) => guestUrl(url).host).join(" ") }),
    };
    return { sources, setup: { env, files: {} }, hostPaths: [...files, netrcPath()] };
  },
};

function locateProject(path: string): Subject | undefined {
  const name = PROJECT.exec(path)?.[1];
  return locateFile(path) ?? (name ? { package: normalise(name) } : undefined);
}

function locateFile(path: string): Subject | undefined {
  const file = FILE.exec(path)?.[1] ?? "";
  const [, name, version] = WHEEL.exec(file) ?? SOURCE_ARCHIVE.exec(file) ?? [];
  return name ? { package: normalise(name), version } : undefined;
}

/** In pip's order. pip itself is not asked: the one on PATH, and its own file, often lie in the workspace's venv. */
function settingsFiles(): string[] {
  const named = ownPath(process.env.PIP_CONFIG_FILE);
  if (named === "/dev/null") return [];
  const shared = (process.env.XDG_CONFIG_DIRS || "/etc/xdg").split(":").flatMap((it) => ownPath(it) ?? []);
  const user = [join(homedir(), ".pip/pip.conf"), join(configHome(), "pip/pip.conf")];
  return [
    ...shared.map((it) => join(it, "pip/pip.conf")),
    "/etc/pip.conf",
    ...(named && existsSync(named) ? [named] : user),
  ];
}

/** The files are in Python's dialect of INI, where an indented line continues a value and a colon may separate. */
function settingsOf(files: string[]): (key: string) => string | undefined {
  const values = new Map<string, string>();
  for (const file of files) {
    let section = "";
    let open: { key: string; indent: number } | undefined;
    for (const line of (readSettings(file) ?? "").split("\n")) {
      const text = line.trim();
      if (!text || /^[#;]/.test(text)) continue;
      const indent = line.search(/\S/);
      if (open && indent > open.indent) {
        values.set(open.key, `${values.get(open.key)} ${text}`.trim());
      } else if (text.startsWith("[")) {
        section = text.slice(1, text.indexOf("]"));
        open = undefined;
      } else {
        const [key = "", value = ""] = text.split(/[=:](.*)/);
        open = { key: `${section}.${key.trim().toLowerCase().replaceAll("_", "-").replace(/^--/, "")}`, indent };
        values.set(open.key, value.trim());
      }
    }
  }
  return (key) =>
    process.env[`PIP_${key.toUpperCase().replaceAll("-", "_")}`] ||
    values.get(`install.${key}`) ||
    values.get(`global.${key}`) ||
    undefined;
}
