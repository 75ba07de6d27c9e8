import { onTestFinished, vi } from "vitest";
import { resolveRegistries } from "../../../src/egress/registries/index.ts";
import { directoryWith } from "../../support/servers/program.ts";

const OF_PACKAGE_MANAGERS = /^(npm_|PIP_|CARGO_|GO[A-Z]+$|NETRC$|XDG_CONFIG_|APT_CONFIG$)/i;

/** For this test, the user has a new home with these files, these variables and no other package settings. */
export function asUser(files = {}, env = {}) {
  const home = directoryWith(files);
  for (const name of Object.keys(process.env)) if (OF_PACKAGE_MANAGERS.test(name)) vi.stubEnv(name, undefined);
  const own = { HOME: home, NPM_CONFIG_GLOBALCONFIG: `${home}/global.npmrc`, ...env };
  for (const [name, value] of Object.entries(own)) vi.stubEnv(name, value.replace(/^~/, home));
  onTestFinished(() => void vi.unstubAllEnvs());
  return home;
}

/** A resolved preset, with `ask` for the verdict on a request from inside. */
export async function resolve(...rules) {
  const [registry] = await resolveRegistries(rules);
  const ask = (address: string, more = {}) => {
    const url = new URL(address);
    const secure = url.protocol === "https:";
    const destination = { host: url.hostname, port: Number(url.port) || (secure ? 443 : 80) };
    const request = { secure, method: "GET", path: url.pathname, search: url.search, headers: {}, hasBody: false };
    const endpoint = registry.endpoints.find(
      ({ host, port }) => host === destination.host && port === destination.port,
    );
    return endpoint?.judge({ ...destination, ...request, ...more });
  };
  return { ...registry, ask, inside: JSON.stringify(registry.setup) };
}
