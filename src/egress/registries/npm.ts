import { stringify } from "ini";
import { npmSettings } from "./npm-settings.ts";
import { guestUrl, hasMadeUpName, type Preset, registryUrl, type Source } from "./preset.ts";
import { basic, certificatesAt, urlCredentials } from "./settings.ts";
import type { Subject } from "./types.ts";

const NAME = String.raw`(?<package>(?<scope>@[\w~-][\w.~-]*/)?(?<base>(?!-/)[\w~-][\w.~-]*))`;
const VERSION = String.raw`(?<version>\d+\.\d+\.\d+[\w.+-]*)`;
const PATHS = [
  NAME,
  `${NAME}/(?:latest|${VERSION})`,
  String.raw`${NAME}/-/(?:\k<scope>)?\k<base>-${VERSION}\.tgz`,
  // GitHub Packages.
  String.raw`download/${NAME}/${VERSION}/[\da-f]{40,64}`,
  `-/package/${NAME}/dist-tags`,
].map((pattern) => new RegExp(`^${pattern}$`));

const GUEST_NPMRC = "/etc/npmrc";

export const preset: Preset = {
  async resolve(override) {
    const { values, files } = await npmSettings();
    const main = registryUrl(override ?? values.registry ?? "", "npm's `registry`");
    const scopes = new Map(
      Object.entries(values)
        .filter(([key]) => /^@[^:]+:registry$/.test(key))
        .map(([key, value]) => [key.replace(":registry", ""), registryUrl(value, `npm's \`${key}\``)]),
    );
    const urls = [main, ...scopes.values()];

    // A made-up name must not reach a lock file, where it would break installs outside. With one server, npm can keep
    // the real addresses and send every download to its registry. With several, it can only leave addresses out.
    const madeUp = urls.some(hasMadeUpName);
    const redirected = madeUp && urls.every((url) => url.href === main.href);
    const omitAddresses = (madeUp && !redirected) || values["omit-lockfile-registry-resolved"] === "true";
    const replaceHost = redirected ? "always" : values["replace-registry-host"];

    const ca = [...certificatesAt(values.cafile), ...(values.ca ? [values.ca.replaceAll("\\n", "\n")] : [])];
    const sources = urls.map(
      (url): Source => ({
        url,
        ca,
        credentials: tokenFor(url, values) ?? urlCredentials(url),
        realHost: (request) => redirected && String(request.headers["user-agent"]).startsWith("npm/"),
        locate(path) {
          const subject = locate(path);
          if (!subject?.package) return subject;
          // A private scope's name on the public registry is someone else's package.
          const home = scopes.get(subject.package.split("/")[0] ?? "") ?? main;
          return home.href === url.href
            ? subject
            : { ...subject, refused: `your npm settings take ${subject.package} from ${guestUrl(home).href}` };
        },
      }),
    );

    const env = {
      // A variable outranks the workspace's .npmrc, whose registry would be refused.
      npm_config_registry: guestUrl(main).href,
      npm_config_globalconfig: GUEST_NPMRC,
      // An audit uploads the dependency tree, and the update check asks for a package that a list may not allow.
      npm_config_audit: "false",
      npm_config_update_notifier: "false",
      ...(replaceHost && { npm_config_replace_registry_host: replaceHost }),
      ...(omitAddresses && { npm_config_omit_lockfile_registry_resolved: "true" }),
    };
    const npmrc = Object.fromEntries([...scopes].map(([scope, url]) => [`${scope}:registry`, guestUrl(url).href]));
    return { sources, setup: { env, files: { [GUEST_NPMRC]: stringify(npmrc) } }, hostPaths: files };
  },
};

function locate(path: string): Subject | undefined {
  if (path === "-/ping") return {};
  const found = PATHS.map((pattern) => pattern.exec(path)?.groups).find(Boolean);
  return found && { package: found.package, version: found.version };
}

/** As in npm, the token whose `//host/path` is the longest prefix of the address. */
function tokenFor(url: URL, values: Record<string, string>): Record<string, string> | undefined {
  for (let key = `//${url.host}${url.pathname}`; key !== "//"; key = key.replace(/([^/]+|\/)$/, "")) {
    const [token, auth, user, password] = ["_authToken", "_auth", "username", "_password"]
      .map((field) => values[`${key}:${field}`])
      .map((value) => (value?.includes("${") ? undefined : value));
    if (token) return { authorization: `Bearer ${token}` };
    if (auth) return { authorization: `Basic ${auth}` };
    if (user && password) return basic(user, Buffer.from(password, "base64").toString());
  }
  return undefined;
}
