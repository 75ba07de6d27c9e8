import { chmodSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import { directoryWith, onPath, run } from "../../support/servers/program.ts";
import { asUser, resolve } from "./support.ts";

const MAIN = "https://npm.example.test/main/";
const NPMRC = `registry=${MAIN}\n//npm.example.test/main/:_authToken=made-up-token\n`;
const npm = (more = {}) => resolve({ registry: "npm", ...more });
const state = directoryWith();
beforeEach(() => void vi.stubEnv("COFFERDAM_HOME", state));

test.for([
  ["clean", NPMRC],
  ["with a BOM, CRLF and comments", `\uFEFF; ours\r\n\r\n# too\r\n${NPMRC.replaceAll("\n", " \r\n")}`],
  ["with quotes and a variable", `registry = "${MAIN.slice(0, -1)}"\n//npm.example.test/:_authToken=\${MADE_UP}`],
])("a file %s gives the address and the token, which stays outside", async ([, text]) => {
  const home = asUser({ ".npmrc": text }, { MADE_UP: "made-up-token" });
  const { ask, inside, setup, hostPaths, endpoints } = await npm();
  expect(setup.env.npm_config_registry).toBe(MAIN);
  expect(ask(`${MAIN}left`).headers.authorization).toBe("Bearer made-up-token");
  expect(endpoints[0].secrets).toEqual(["made-up-token"]);
  expect(hostPaths).toEqual([join(home, ".npmrc")]);
  expect(inside + readFileSync(join(state, "cache/npm.json"))).not.toContain("made-up-token");
});

test("a filler for a token is not blanked in packages", async () => {
  asUser({ ".npmrc": NPMRC.replace("made-up-token", "test") });
  expect((await npm()).endpoints[0].secrets).toEqual(["Bearer test"]);
});

test("npm is asked once, and again when the settings change", async () => {
  const bin = directoryWith({ "npm-cli.js": `#!/bin/sh\nprintf x >> ~/starts\nexec '${onPath("npm")}' "$@"` });
  chmodSync(join(bin, "npm-cli.js"), 0o755);
  symlinkSync("npm-cli.js", join(bin, "npm"));
  const home = asUser({ ".npmrc": NPMRC }, { PATH: `${bin}:${process.env.PATH}` });
  const starts = () => readFileSync(join(home, "starts")).length;
  await npm();
  await npm();
  expect(starts()).toBe(1);
  writeFileSync(join(home, ".npmrc"), "");
  expect((await npm()).setup.env.npm_config_registry).not.toBe(MAIN);
  expect(starts()).toBe(2);
});

/** The registry that the preset takes when npm itself starts us in a project with these files. */
async function underNpm(files, env = {}) {
  asUser({ ".npmrc": NPMRC }, env);
  const scripts = { env: "node -p 'JSON.stringify(process.env)'" };
  const cwd = directoryWith({ "package.json": JSON.stringify({ scripts }), ...files });
  const exported = JSON.parse((await run("npm", ["run", "-s", "env", "--no-update-notifier"], { cwd })).stdout);
  for (const [name, value] of Object.entries(exported)) vi.stubEnv(name, value);
  return (await npm()).setup.env.npm_config_registry;
}

test("a project's .npmrc has no say, even under `npm run`", async () => {
  const theirs = directoryWith({ npmrc: "registry=https://theirs.example.test/" });
  const npmrc = `registry=https://theirs.example.test/\nuserconfig=${theirs}/npmrc\nlocal-prefix=/absent`;
  expect(await underNpm({ ".npmrc": npmrc, "node_modules/.bin/npm": "" })).toBe(MAIN);
  expect(JSON.stringify(process.env)).toContain(theirs);
});

test("the user's own variable counts under `npm run`", async () => {
  expect(await underNpm({}, { npm_config_registry: "https://own.example.test/" })).toBe("https://own.example.test/");
});

test("each scope goes to its own registry with its own login, and to no other", async () => {
  const scoped = "https://scoped.example.test/";
  const login = `//scoped.example.test/:username=me\n//scoped.example.test/:_password=${btoa("made-up")}`;
  asUser({ ".npmrc": `${NPMRC}@acme:registry=${scoped}\n${login}` });
  const { ask, setup } = await npm();
  expect(setup.files["/etc/npmrc"]).toContain(`@acme:registry=${scoped}`);
  expect(ask(`${scoped}@acme%2Fapp`).headers.authorization).toBe(`Basic ${btoa("me:made-up")}`);
  expect(ask(`${MAIN}@acme%2Fapp`).refused).toContain(`from ${scoped}`);
  expect(ask(`${scoped}left`)).toHaveProperty("refused");
  expect((await npm({ url: "https://other.example.test" })).ask("https://other.example.test/left").headers).toEqual({
    host: "other.example.test",
  });
});

test("only downloads pass, with none of the workload's own credentials", async () => {
  asUser({ ".npmrc": NPMRC });
  const { ask } = await npm();
  const headers = { accept: "*/*", authorization: "Bearer theirs", cookie: "a=b", "x-http-method-override": "PUT" };
  expect(ask(`${MAIN}@acme/app/-/app-1.0.0-rc.1.tgz`, { headers })).toEqual({
    package: "@acme/app",
    version: "1.0.0-rc.1",
    headers: { accept: "*/*", host: "npm.example.test", authorization: "Bearer made-up-token" },
  });
  for (const more of [{ method: "PUT" }, { hasBody: true }, { headers: { upgrade: "websocket" } }, { secure: false }]) {
    expect(ask(`${MAIN}left`, more)).toHaveProperty("refused");
  }
  const paths = ["left?write=true", "-/whoami", "-/npm/v1/tokens", "-%2Fuser", "../other/left", "..%2Fother", "%252e"];
  for (const path of [...paths, "left/-/right-1.0.0.tgz", "a".repeat(2000)]) {
    expect(ask(MAIN + path), path).toHaveProperty("refused");
  }
});

test("a deny beats any allow, in any spelling", async () => {
  asUser({ ".npmrc": NPMRC });
  const { ask } = await resolve(
    { registry: "npm", allow: ["@acme/*"] },
    { registry: "npm", allow: ["left"], deny: ["*/bad"] },
  );
  const passing = ["left", "@acme%2Fapp", "right", "@acme/bad", "@acme%2FBAD", "@acme/bad/-/bad-1.0.0.tgz"].filter(
    (path) => !ask(MAIN + path).refused,
  );
  expect(passing).toEqual(["left", "@acme%2Fapp"]);
});

test("settings that cannot be used stop the run, quoting no secret", async () => {
  asUser({ ".npmrc": `${NPMRC}@acme:registry=ftp://me:made-up@example.test` });
  await expect(npm()).rejects.toThrow(/^npm's `@acme:registry` is not an http or https URL(?!.*made-up)/s);
  asUser({ ".npmrc": Buffer.from(`\uFEFF${NPMRC}`, "utf16le") });
  await expect(npm()).rejects.toThrow("Make it a UTF-8 file");
  asUser({ ".npmrc": `Registry=${MAIN}` });
  await expect(npm()).rejects.toThrow("`Registry`, which npm ignores");
  asUser({}, { PATH: "/absent" });
  await expect(npm()).rejects.toThrow("Install npm");
});
