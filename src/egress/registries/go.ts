import { join } from "node:path";
import { CofferdamError } from "../../errors.ts";
import { guestUrl, type Preset, registryUrl, type Source } from "./preset.ts";
import { configHome, netrcCredentials, netrcPath, ownPath, readSettings, urlCredentials } from "./settings.ts";
import type { Subject } from "./types.ts";

const PUBLIC_PROXY = "https://proxy.golang.org";
const PUBLIC_CHECKSUMS = "sum.golang.org";

const MODULE = String.raw`([a-z\d.-]+(?:/[a-z\d._~!-]+)*)`;
const VERSION = String.raw`([a-z\d._+!-]+)`;
const DOWNLOAD = new RegExp(String.raw`^${MODULE}/(?:@latest|@v/list|@v/${VERSION}\.(?:info|mod|zip))$`);
const LOOKUP = new RegExp(`^lookup/${MODULE}@${VERSION}$`);
const CHECKSUM_TREE = /^(?:supported|latest|tile\/\d+\/(?:\d+|data)(?:\/x\d{3})*\/\d{3}(?:\.p\/\d+)?)$/;

export const preset: Preset = {
  // As in GOPRIVATE. The go command also tries each longer part of an import path as a module.
  nested: true,
  async resolve(override) {
    const file = ownPath(process.env.GOENV) ?? join(configHome(), "go/env");
    const lines = process.env.GOENV === "off" ? [] : (readSettings(file) ?? "").split("\n");
    const setting = (name: string) =>
      process.env[name] ||
      lines
        .findLast((line) => line.startsWith(`${name}=`))
        ?.slice(name.length + 1)
        .trim();

    const sources: Source[] = [];
    const add = (text: string, name: string, locate: Source["locate"]) => {
      const url = registryUrl(text.includes(":/") ? text : `https://${text}`, `Go's ${name}`);
      const stored = url.protocol === "https:" ? netrcCredentials(url) : undefined;
      sources.push({ url, credentials: urlCredentials(url) ?? stored, locate });
      return guestUrl(url).href.slice(0, -1);
    };

    // `direct` is dropped: it would fetch from each module's own host, which no preset can vouch for.
    const list = (override ?? (setting("GOPROXY") || PUBLIC_PROXY)).replace(/(^|[,|])\s*(direct|off)\s*([,|].*)?$/, "");
    const proxies = list.replace(/[^,|\s]+/g, (entry) => add(entry, "GOPROXY", locateAtProxy));
    if (sources.length === 0) {
      throw new CofferdamError("egress", "your GOPROXY names no module proxy", {
        fix: "Set one with `go env -w GOPROXY=URL`, or give the registry rule a `url`.",
      });
    }

    const env: Record<string, string> = { GOPROXY: proxies, GOSUMDB: setting("GOSUMDB") || PUBLIC_CHECKSUMS };
    const [key = "", address] = (env.GOSUMDB ?? "").split(/\s+/);
    if (key !== "off") {
      const inside = add(address ?? key.replace(/\+.*/, ""), "GOSUMDB", locateChecksum);
      if (address) env.GOSUMDB = `${key} ${inside}`;
    }
    for (const name of ["GOPRIVATE", "GONOPROXY", "GONOSUMDB"]) {
      const value = setting(name);
      if (value) env[name] = value;
    }
    return { sources, setup: { env, files: {} }, hostPaths: [file, netrcPath()] };
  },
};

function locateAtProxy(path: string): Subject | undefined {
  const mirrored = /^sumdb\/[a-z\d.-]+\/(.+)$/.exec(path)?.[1];
  return mirrored ? locateChecksum(mirrored) : subjectOf(DOWNLOAD.exec(path));
}

function locateChecksum(path: string): Subject | undefined {
  return CHECKSUM_TREE.test(path) ? {} : subjectOf(LOOKUP.exec(path));
}

/** In a path, `!a` stands for `A`. */
function subjectOf(match: RegExpExecArray | null): Subject | undefined {
  if (!match) return undefined;
  const [name, version] = match.slice(1).map((text) => text?.replace(/!(.)/g, (_, letter) => letter.toUpperCase()));
  return { package: name, version };
}
