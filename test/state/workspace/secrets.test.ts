import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { prepareMount } from "../../../src/state/workspace/index.ts";
import { COMMIT, Project, summary } from "./project.ts";

const SECRET = "made-up-secret-1234";
const KEY = `-----BEGIN OPENSSH PRIVATE KEY-----\n${SECRET}\n`;
const SECRETS = {
  ".env": `KEY=${SECRET}`,
  "api/.ENV.production": SECRET,
  ".env~": SECRET,
  "ios/dist.p12": SECRET,
  "mirror.git/tree/logs/.env": SECRET,
  "deploy/id_ed25519": KEY,
  "tls/example.test.pem": KEY,
  ".aws/config": SECRET,
  "gcp/service-account.json": JSON.stringify({ private_key: KEY }),
  ".envrc": `export API_TOKEN=${SECRET}\n`,
  ".npmrc": `save-exact=true\n//registry.example.test/:_authToken=${SECRET}\n`,
};
const ORDINARY = {
  ".env.example": "KEY=",
  "tls/ca.pem": "-----BEGIN CERTIFICATE-----\n",
  "deploy/id_ed25519.pub": "ssh-ed25519 AAAA",
  "src/credentials.ts": 'const password = "in source code";',
  "web/.envrc": "use nix\n",
  "web/.npmrc": "//registry.example.test/:_authToken=$" + "{NPM_TOKEN}\n",
  "web/.yarnrc.yml": "npmAuthToken: '$" + "{NPM_TOKEN:-}'\n",
  "web/Config": "password = in an application's settings",
  "py/.env/pyvenv.cfg": "home = /usr/bin",
  "locales/auth.json": '{"password": "Passwordfield"}',
  "node_modules/tls/test.key": "-----BEGIN PRIVATE KEY-----\n",
};
const SEARCH = `grep -rl ${SECRET} . || true`;

test("likely secrets are hidden or blanked, and their look-alikes are not", async () => {
  const project = new Project({ ...SECRETS, ...ORDINARY });
  const workspace = await project.start();
  expect(project.host(SEARCH).trim().split("\n")).toHaveLength(Object.keys(SECRETS).length);
  expect(project.inside(SEARCH)).toBe("");
  expect(workspace.hidden).toEqual(
    Object.keys(SECRETS)
      .map((name) => name.replace(".aws/config", ".aws"))
      .sort(),
  );
  expect(project.inside("cat .npmrc")).toBe("save-exact=true\n\n");
  expect(project.host(`cd ${project.state}; ${SEARCH}`)).toBe("");
  expect(await workspace.changes()).toEqual([]);
});

test.each([
  ["CRLF", `a=b\r\n//r.test/:_authToken=${SECRET}\r\n`],
  ["a BOM", `\uFEFF_auth = ${SECRET}`],
  ["quotes and case", `"//r.test/:_AUTHTOKEN" = "${SECRET}"\n`],
  ["a comment", `; //r.test/:_password=${SECRET}\n`],
  ["a login in a URL", `registry=https://me:${SECRET}@r.test/\n`],
  ["UTF-16", Buffer.from(`\uFEFF_auth=${SECRET}\n`, "utf16le")],
])("a token in .npmrc is found with %s", async (_, content) => {
  const project = new Project({ ".npmrc": content });
  expect((await project.start()).hidden).toEqual([".npmrc"]);
  expect(project.inside("cat .npmrc | tr -d '\\0'")).not.toContain(SECRET);
});

test.each([
  [".yarnrc", `"//r.test/:_authToken"\t"${SECRET}"\nkept true\n`, "\nkept true\n"],
  [".yarnrc.yml", `a:\r\n  npmAuthToken:\r\n    "${SECRET}"\r\n  kept: 1\r\n`, "a:\r\n\r\n  kept: 1\r\n"],
  [".yarnrc.yml", `npmAuthToken: >-\n  ${SECRET}\nkept: 1\n`, "\nkept: 1\n"],
  [".yarnrc.yml", `'npmAuthToken': "\${TOKEN:-${SECRET}}"\n`, "\n"],
  ["pip.conf", `index-url = https://me:à${SECRET}@r.test/\n`, "index-url = https://r.test/\n"],
  [".gitconfig", `[http] extraHeader = "A: \\\r\n${SECRET}"\r\n\tkept\r\n`, "[http]\r\n\tkept\r\n"],
  [".gitconfig", `[credential] helper = !echo password=${SECRET}\n`, "[credential]\n"],
  [".gitconfig", `proxy = me:${SECRET}@p.test:1\nurl = ssh://git@h:22/\n`, "proxy = p.test:1\nurl = ssh://git@h:22/\n"],
  [".gitconfig", `proxy = socks5://me:${SECRET}@p.test\n`, "proxy = socks5://p.test\n"],
])("%s loses its token, and nothing else (%#)", async (name, content, shown) => {
  const project = new Project({ [name]: content });
  await project.start();
  expect(project.inside(`cat ${name}`)).toBe(shown);
});

test("settings that are built to stall the search do not", async () => {
  const project = new Project({ ".npmrc": `token${" ".repeat(1_000_000)}\${A}` });
  expect((await project.start()).hidden).toEqual([]);
});

test("the usual names stay hidden if the host creates them during the run", async () => {
  const project = new Project({ "api/.env.example": "", "other/a": "" });
  const workspace = await project.start({ reveal: [".dev.vars"] });
  project.host(`echo ${SECRET} | tee .env .env.local api/.env .dev.vars other/.env`);
  expect(project.inside(`${SEARCH}; ls -A api`).split("\n").sort().join(" ")).toBe(
    " ./.dev.vars ./other/.env .env.example",
  );
  project.inside("mv api moved; echo mine | tee .env .env.production; mkdir .env.development");
  expect(await workspace.diff()).not.toContain(SECRET);
  await expect(workspace.apply()).rejects.toThrow(".env: both sides created it");
  await workspace.finish();
  await workspace.apply([], { keepBoth: true });
  expect(project.host("cat .env api/.env .env.sandbox .env.production; ls -A moved .env.development")).toBe(
    `${SECRET}\n${SECRET}\nmine\nmine\n.env.development:\n\nmoved:\n.env.example\n`,
  );
});

test("reveal shows a secret, but not a file that a credential comes from", async () => {
  const project = new Project({ ...SECRETS, "token.txt": SECRET });
  await project.start({
    reveal: ["./.env", "tls/*.pem", "deploy/", "token.txt"],
    hide: [join(project.path, "token.txt")],
  });
  expect(project.inside(SEARCH).trim().split("\n").sort()).toEqual([
    "./.env",
    "./deploy/id_ed25519",
    "./tls/example.test.pem",
  ]);
});

test("a secret behind a symlink is hidden too", async () => {
  const project = new Project({ "config/live": SECRET }, "ln -s config/live .env");
  expect((await project.start()).hidden).toEqual(["config/live"]);
});

test("hiding shows as no change to git, and commits made inside keep the hidden files", async () => {
  const remote = `git remote add origin https://x:${SECRET}@git.example.test/a.git`;
  const project = Project.repository({ ...SECRETS, a: "1\n" }, remote);
  const workspace = await project.run(
    `git status --short; git reset -q --hard; ${SEARCH}; git remote get-url origin; echo 2 >a; ${COMMIT} second`,
  );
  expect(project.output).toBe("https://git.example.test/a.git\n");
  expect(await workspace.diff()).not.toMatch(/env|npmrc|pem/);
  await workspace.apply();
  expect(project.host("git status --short; git show --format= --name-only; git ls-files -v | grep -v ^H || true")).toBe(
    "a\n",
  );
  expect(project.tree()).toMatchObject(SECRETS);
  expect(project.host("git remote get-url origin")).toContain(SECRET);
});

test("apply never overwrites or deletes a hidden file", async () => {
  const project = new Project({ ".env": SECRET, "api/.env": SECRET, "api/a": "1", ".npmrc": SECRETS[".npmrc"] });
  const workspace = await project.run("echo mine >.env; echo x=1 >>.npmrc; rm -r api");
  expect(await workspace.diff()).not.toContain(SECRET);
  expect(summary((await workspace.apply()).leftOut)).toEqual(["A .env hidden", "M .npmrc hidden"]);
  await expect(workspace.apply([".env"])).rejects.toThrow(".env: the host's file was hidden");
  await workspace.apply([".env"], { keepBoth: true });
  expect(project.tree({ directories: false })).toEqual({
    ".env": SECRET,
    ".env.sandbox": "mine\n",
    ".npmrc": SECRETS[".npmrc"],
    "api/.env": SECRET,
  });
});

test("renaming a directory does not uncover its secret", async () => {
  const project = new Project({ "api/.env": SECRET, "api/a": "1" });
  const workspace = await project.run(`mv api moved; ${SEARCH}`);
  expect(project.output).toBe("");
  expect(summary(await workspace.changes())).toEqual(["D api/a", "A moved/a"]);
});

test("a mount masks secrets and sockets, and a socket itself is refused", async () => {
  const project = new Project({ ".env": SECRET, data: "1" });
  const server = createServer().listen(join(project.path, "app.sock"));
  onTestFinished(() => server.close());
  const options = { reveal: [], hide: [], directory: join(project.state, "mount") };
  const mount = await prepareMount({ ...options, path: project.path });
  expect(mount.hidden).toEqual([".env", "app.sock"]);
  project.host("touch .env.local");
  expect(project.inside("ls -A", [mount])).toBe("data\n");
  await expect(prepareMount({ ...options, path: join(project.path, "app.sock") })).rejects.toThrow("it is a socket");
});

test("the root, a home, our state and what is no directory are refused, through a symlink too", async () => {
  const project = new Project({ file: "" }, "ln -s ../home link; mkdir -p ../state/runs");
  const refused = (path) => expect(project.start({ path })).rejects;
  await refused("/").toThrow("the whole machine");
  await refused(join(project.path, "link")).toThrow("a whole home");
  await refused(project.base).toThrow("a whole home");
  await refused(join(project.state, "runs")).toThrow("own state");
  await refused(join(project.path, "file")).toThrow("not a directory");
  await refused(join(project.path, "none")).toThrow("does not exist");
  vi.stubEnv("COFFERDAM_HOME", join(project.path, ".state"));
  await refused(project.path).toThrow("Set COFFERDAM_HOME");
  expect(existsSync(project.directory)).toBe(false);
});
