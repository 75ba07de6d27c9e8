import { execFile } from "node:child_process";
import { accessSync, constants, existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { CofferdamError, messageOf } from "../../errors.ts";
import type { GuestSetup } from "../../policy/ports.ts";
import { guestUrl, type Preset, registryUrl, type Source } from "./preset.ts";
import { basic, type Login, parseNetrc, readSettings, urlCredentials } from "./settings.ts";
import type { Subject } from "./types.ts";

const DIRECTORIES = String.raw`^(?:[\w.+~:-]+/){0,8}`;
const NAME_VERSION = String.raw`([a-z\d][a-z\d.+-]+)_([\w.+~:-]+?)`;
const PACKAGE = new RegExp(
  String.raw`${DIRECTORIES}${NAME_VERSION}(?:_[a-z\d-]+\.[ud]?deb|\.dsc|\.diff\.gz|(?:\.orig(?:-[\w-]+)?|\.debian)?\.tar\.\w+(?:\.asc)?)$`,
);
const INDEX = new RegExp(
  String.raw`${DIRECTORIES}(?:InRelease|Release(?:\.gpg)?|(?:Packages|Sources|(?:Translation|Contents|Components|Commands|icons)-[\w@-]+)(?:\.\w+){0,2}|\w[\w-]*\.diff/(?:Index|[\w.-]+\.gz)|by-hash/\w+/[\da-f]+)$`,
);

/** Where apt keeps each thing, by the names that `apt-config` has for them. */
const PLACES = {
  list: "sourcelist/f",
  listParts: "sourceparts/d",
  auth: "netrc/f",
  authParts: "netrcparts/d",
  keys: "trusted/f",
  keyParts: "trustedparts/d",
  pins: "preferences/f",
  pinParts: "preferencesparts/d",
};
type Places = Record<keyof typeof PLACES, string>;

/** Each look-up of a service record would be a refused name, and apt's own directories are not writable inside. */
const GUEST_SETTINGS = `Acquire::EnableSrvRecords "false";
Dir::State "/var/tmp/apt/";
Dir::Cache "/var/tmp/apt/";
`;

export const preset: Preset = {
  async resolve(override) {
    const { list, listParts, auth, authParts, keys, keyParts, pins, pinParts } = await places();
    // These are usually root's alone. Other users then have no passwords, as with apt itself.
    const authFiles = [auth, ...filesIn(authParts, /\.conf$/)].filter(isReadable);
    const logins = authFiles.flatMap((file) => parseNetrc(readSettings(file) ?? ""));

    const sources: Source[] = [];
    const files: GuestSetup["files"] = {};
    const add = (text: string, origin: string) => {
      const url = registryUrl(text, `an address in ${origin}`);
      sources.push({ url, credentials: urlCredentials(url) ?? loginFor(url, logins), locate });
      return guestUrl(url).href;
    };
    const copy = (from: string, to: string) => {
      const entries = activeEntries(readSettings(from) ?? "");
      files[to] = entries.replace(/\bhttps?:\/\/\S+/g, (address) => add(override ?? address, from));
      for (const [, mirrors = ""] of entries.matchAll(/\bmirror\+file:\/*(\/etc\/\S+)/g)) {
        if (!(mirrors in files)) copy(mirrors, mirrors);
      }
      for (const [key] of entries.matchAll(/\/etc\/[^\s,\]]+\.(?:gpg|asc|pgp)\b/g)) {
        if (isReadable(key)) files[key] = readFileSync(key);
      }
    };
    if (override) add(override, "the rule");
    copy(list, "/etc/apt/sources.list");
    const lists = filesIn(listParts, /\.(list|sources)$/);
    for (const file of lists) copy(file, `/etc/apt/sources.list.d/${basename(file)}`);
    for (const file of [keys, ...filesIn(keyParts, /\.(gpg|asc)$/)].filter(isReadable)) {
      files[`/etc/apt/trusted.gpg.d/${basename(file)}`] = readFileSync(file);
    }
    if (sources.length === 0) {
      throw new CofferdamError("egress", "apt has no http or https source on this machine", {
        fix: `Add one to ${list}, or give the registry rule a \`url\`.`,
      });
    }
    const pinFiles = [pins, ...filesIn(pinParts, /^[\w-]+$|\.pref$/)].filter(isReadable);
    files["/etc/apt/preferences.d/host"] = pinFiles.map(readSettings).join("\n\n");
    files["/etc/apt/apt.conf.d/90cofferdam"] = GUEST_SETTINGS;
    return { sources, setup: { env: {}, files }, hostPaths: authFiles };
  },
};

function locate(path: string): Subject | undefined {
  const [, name, version] = PACKAGE.exec(path) ?? [];
  if (name) return { package: name, version };
  return INDEX.test(path) && !/\.[ud]?deb$/.test(path) ? {} : undefined;
}

async function places(): Promise<Places> {
  const pairs = Object.entries(PLACES).flatMap(([name, place]) => [name, `Dir::Etc::${place}`]);
  const options = { cwd: "/", timeout: 30_000 };
  const { stdout } = await promisify(execFile)("/usr/bin/apt-config", ["shell", ...pairs], options).catch((error) => {
    throw new CofferdamError("egress", `the apt preset needs this machine's apt settings: ${messageOf(error)}`, {
      fix: "Without apt, allow the mirror's host with `methods: [GET]` instead.",
    });
  });
  const pathOf = (name: string) => new RegExp(`^${name}='(.*)'$`, "m").exec(stdout)?.[1] ?? "";
  return Object.fromEntries(Object.keys(PLACES).map((name) => [name, pathOf(name)])) as Places;
}

/** A sources file of either format, without comments and disabled stanzas, which may name hosts and passwords too. */
function activeEntries(text: string): string {
  const stanzas = text
    .replace(/^[ \t]*#.*\n?/gm, "")
    .replace(/[ \t]#.*/g, "")
    .split(/\n[ \t]*\n/);
  return `${stanzas.filter((stanza) => !/^Enabled:\s*(no|false)\b/im.test(stanza)).join("\n\n")}\n`;
}

/** As in apt, an entry is a prefix of the address, and one without a scheme is for https alone. */
function loginFor(url: URL, logins: Login[]): Record<string, string> | undefined {
  const entry = logins.find(({ machine }) => {
    const prefix = URL.parse(machine.includes("://") ? machine : `https://${machine}`);
    const sameServer = prefix?.protocol === url.protocol && prefix.hostname === url.hostname;
    return sameServer && (!prefix.port || prefix.port === url.port) && url.pathname.startsWith(prefix.pathname);
  });
  return entry && basic(entry.login, entry.password);
}

function filesIn(directory: string, pattern: RegExp): string[] {
  const names = existsSync(directory) ? readdirSync(directory).sort() : [];
  return names.filter((name) => pattern.test(name)).map((name) => join(directory, name));
}

function isReadable(path: string): boolean {
  try {
    accessSync(path, constants.R_OK);
    return true;
  } catch {
    return false;
  }
}
