import { writeFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { fits } from "../../../src/egress/registries/filter.ts";
import { asUser, resolve } from "./support.ts";

const ROOT = "https://packages.example.test/all";
const LOGIN = `Basic ${btoa("me:made-up-password")}`;
const NETRC =
  "# ours\ndefault login any password other\nmachine packages.example.test\n login me password made-up-password\n";

/** For each ecosystem: the user's files, downloads with what they are about, and other paths of such servers. */
const ECOSYSTEMS = {
  pypi: {
    files: { ".config/pip/pip.conf": `; ours\n[global]\nindex_url:\n  ${ROOT}/simple\n`, ".netrc": NETRC },
    downloads: {
      "simple/Zope.Interface/": "zope-interface",
      "packages/ab/cd/zope_interface-6.0-cp311-cp311-linux_x86_64.whl.metadata": "zope-interface 6.0",
      "files/python-3parclient-4.2.1rc1.tar.gz": "python-3parclient 4.2.1rc1",
      "files/torch-2.1.0%2Bcpu-1-py3-none-any.whl": "torch 2.1.0+cpu",
    },
    others: ["legacy/", "manage/account/", "simple/a/b"],
  },
  go: {
    files: { ".config/go/env": `# ours\nGOPROXY=${ROOT},direct\nGOSUMDB=off\n`, ".netrc": NETRC },
    downloads: {
      "example.test/!acme/app/v2/@v/v2.0.1.zip": "example.test/Acme/app/v2 v2.0.1",
      "example.test/%21acme/@v/list": "example.test/Acme",
      "sumdb/sum.example.test/lookup/example.test/app@v1.0.0": "example.test/app v1.0.0",
      "sumdb/sum.example.test/tile/8/0/x001/234.p/5": "",
    },
    others: ["catalog", "example.test/app/@v/v1.0.0.txt"],
  },
  maven: {
    files: {
      ".m2/settings.xml": `<?xml version="1.0"?>\n<!-- ours -->\n<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
        <servers><server><id>ours</id><username>me</username><password>\${env.MADE_UP}</password></server></servers>
        <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>\n${ROOT}\n</url></mirror></mirrors></settings>\n`,
    },
    downloads: {
      "test/acme/app/1.0/app-1.0-sources.jar.sha1": "test.acme:app 1.0",
      "test/acme/app/1.1-SNAPSHOT/app-1.1-20260101.101010-1.pom": "test.acme:app 1.1-SNAPSHOT",
      "test/acme/app/maven-metadata.xml": "",
    },
    others: ["api/security/token", "test/acme/app/1.0/other-1.0.jar"],
  },
  apt: {
    files: {
      "apt/sources.list": `# deb https://me:made-up-password@old.example.test/ a b\ndeb [arch=amd64] ${ROOT} stable main\n`,
      "apt/sources.list.d/off.sources": "Types: deb\nURIs: https://off.example.test\nSuites: a\nEnabled: no\n",
      "apt/auth.conf": "machine packages.example.test/all\nlogin me\npassword made-up-password\n",
    },
    downloads: {
      "dists/stable/InRelease": "",
      "dists/stable/main/binary-amd64/by-hash/SHA256/00ff": "",
      "pool/main/g/gcc/g%2b%2b-12_12.2.0-14%2bdeb12u1_amd64.deb": "g++-12 12.2.0-14+deb12u1",
      "pool/main/h/hello/hello_2.10.orig.tar.gz": "hello 2.10",
    },
    others: ["api/repos", "pool/Packages.deb"],
  },
};

const SAVED = { clean: (text) => text, "with a BOM and CRLF": (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}` };
const cases = Object.keys(ECOSYSTEMS).flatMap((name) => Object.keys(SAVED).map((saved) => [name, saved]));

test.for(cases)("%s, from settings %s, serves downloads alone, with the user's login", async ([registry, saved]) => {
  const { files, downloads, others } = ECOSYSTEMS[registry];
  const written = Object.fromEntries(Object.entries(files).map(([path, text]) => [path, SAVED[saved](text)]));
  const home = asUser(written, { MADE_UP: "made-up-password", APT_CONFIG: "~/apt.conf" });
  writeFileSync(`${home}/apt.conf`, `Dir::Etc "${home}/apt";`);
  const { ask, inside, endpoints } = await resolve({ registry });
  expect(endpoints.map(({ host }) => host)).toEqual(["packages.example.test"]);
  expect(inside).toContain(ROOT);
  expect(inside).not.toContain("made-up-password");
  for (const [path, about] of Object.entries(downloads)) {
    const verdict = ask(`${ROOT}/${path}`);
    expect(verdict.headers?.authorization, path).toBe(LOGIN);
    expect([verdict.package, verdict.version].join(" ").trim()).toBe(about);
    expect(ask(`${ROOT}/${path}`, { method: "PUT" })).toHaveProperty("refused");
    expect(ask(`${ROOT}-other/${path}`)).toHaveProperty("refused");
  }
  for (const path of others) expect(ask(`${ROOT}/${path}`), path).toHaveProperty("refused");
});

test("names are compared as their ecosystem does", async () => {
  asUser();
  const pypi = await resolve({ registry: "pypi", url: `${ROOT}/simple`, deny: ["Zope.Interface"] });
  expect(pypi.ask(`${ROOT}/zope_interface-6.0.tar.gz`).refused).toContain("denied");
  const go = await resolve({ registry: "go", url: ROOT, allow: ["example.test/app"] });
  expect(go.ask(`${ROOT}/example.test/app/v2/@latest`)).toHaveProperty("headers");
  expect(go.ask(`${ROOT}/example.test/apple/@latest`)).toHaveProperty("refused");
});

test.for([
  ["crates", { ".cargo/credentials.toml": 'token = "made-up' }, "see line 1"],
  ["crates", { ".cargo/config.toml": '[source.crates-io]\nreplace-with = "vendored"' }, "no sparse registry"],
  ["go", { ".config/go/env": "GOPROXY=direct" }, "names no module proxy"],
  ["maven", { ".m2/settings.xml": "<settings>\n<mirrors></settings>" }, "see line 2"],
  ["pypi", { ".pip/pip.conf": `[global]\nindex-url = ${ROOT} # ours` }, "without quotes, comment"],
  ["pypi", { ".pip/pip.conf": "[global]\nindex-url = /srv/wheels" }, "not an http or https URL"],
])("unusable %s settings are named (%#)", async ([registry, files, message]) => {
  asUser(files);
  await expect(resolve({ registry })).rejects.toThrow(message);
});

test("pip's keys may be written as its flags", async () => {
  asUser({ ".pip/pip.conf": `[global]\n--index-url = ${ROOT}/simple` });
  expect((await resolve({ registry: "pypi" })).inside).toContain(ROOT);
});

test("pip's extra index at a file: URL stops the start, unless the rule has a url", async () => {
  asUser({ ".pip/pip.conf": "[global]\nextra-index-url = file:///srv/wheels" });
  await expect(resolve({ registry: "pypi" })).rejects.toThrow("give the registry rule a `url`");
  expect((await resolve({ registry: "pypi", url: `${ROOT}/simple` })).inside).not.toContain("EXTRA");
});

test("a pattern means what the same regular expression does", () => {
  const over = (...letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 7 });
  const property = fc.property(over("a", "b", "*"), over("a", "b"), (pattern, name) => {
    expect(fits(pattern, name)).toBe(new RegExp(`^${pattern.replaceAll("*", ".*")}$`).test(name));
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
