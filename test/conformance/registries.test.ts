import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { asUser } from "../egress/registries/support.ts";
import { run } from "../support/servers/program.ts";
import { startVerdaccio } from "../support/servers/verdaccio.ts";
import { directory, sandbox, TIERS } from "./harness.ts";

const verdaccio = await startVerdaccio(["left", "right", "@acme/app", "@acme/banned"]);
afterAll(verdaccio.close);

const manifest = { name: "job", version: "1.0.0" };
function project(tier, files = {}, { rule = {}, npmrc = verdaccio.npmrc } = {}) {
  asUser({ ".npmrc": npmrc });
  const path = directory({ "package.json": JSON.stringify(manifest), ...files });
  const egress = { allow: [{ registry: "npm", ...rule }], pin: { "npm.example.test": "127.0.0.1" }, proxy: false };
  return sandbox(tier, { workspace: { path }, egress });
}
const requestsOf = async (box) => (await box.events()).filter(({ registry }) => registry === "npm");

describe.for(TIERS)("the npm preset on %s", (tier) => {
  test("installs a private package with a token that stays outside, and cannot publish", async () => {
    const box = await project(tier, { ".npmrc": "registry=http://theirs.example.test/" });
    const installed = await box.sh(`npm install --silent @acme/app && node -p 'require("@acme/app")'`);
    expect(installed).toMatchObject({ exitCode: 0, stdout: "this is @acme/app\n" });
    expect(await requestsOf(box)).toContainEqual(
      expect.objectContaining({ decision: "allow", package: "@acme/app", version: "1.2.3" }),
    );
    const inside = (await box.sh("env; grep -rsh '' /etc/npmrc ~ .")).stdout;
    expect(inside).toContain("cofferdam.internal");
    expect(inside).not.toContain(verdaccio.token);
    const lockfile = (await box.sh("cat package-lock.json")).stdout;
    expect(lockfile).toContain(`${verdaccio.url}@acme/app/-/app-1.2.3.tgz`);

    verdaccio.requests.length = 0;
    const published = await box.sh('npm publish "--$(echo $npm_config_registry | cut -d: -f2-):_authToken=theirs"');
    expect(published.stderr).toContain("403");
    expect(await requestsOf(box)).toContainEqual(
      expect.objectContaining({ decision: "deny", reason: expect.stringContaining("refuses PUT") }),
    );
    expect(verdaccio.requests.filter((line) => !line.startsWith("GET"))).toEqual([]);
  });
});

test("the controls: outside, the private package needs the token, and the token can publish", async () => {
  expect((await fetch(`${verdaccio.url}@acme%2fapp`)).status).toBe(401);
  asUser({ ".npmrc": verdaccio.npmrc });
  await run("npm", ["publish", "--no-update-notifier"], {
    cwd: directory({ "package.json": JSON.stringify(manifest) }),
  });
  expect(verdaccio.requests).toContain("PUT /job");
});

test("packages are allowed and denied by name", async () => {
  const box = await project("container", {}, { rule: { allow: ["left", "@acme/*"], deny: ["@acme/banned"] } });
  expect(await box.sh("npm install left @acme/app")).toMatchObject({ exitCode: 0 });
  expect((await box.sh("npm install right")).stderr).toContain("right is not among those allowed");
  const tarball = await box.sh('curl -sS "$npm_config_registry@acme/banned/-/banned-1.2.3.tgz"');
  expect(tarball.stdout).toContain("@acme/banned is denied");
});

/** The address that npm has built in. */
async function publicRegistry() {
  asUser();
  return (await run("npm", ["config", "get", "registry"], { cwd: directory() })).stdout.trim();
}
const byName = verdaccio.npmrc.replaceAll("127.0.0.1", "npm.example.test");

test.for([
  ["this loopback registry", () => verdaccio.url, verdaccio.npmrc],
  ["no registry", () => undefined, verdaccio.npmrc],
  ["the public registry", publicRegistry, byName],
  ["another mirror", () => "https://mirror.example.test/", `${byName}replace-registry-host=always`],
])("a lockfile that names %s installs from the user's, and stays as it is", async ([, origin, npmrc]) => {
  const dependencies = { left: "1.2.3" };
  const resolved = (await origin())?.concat("left/-/left-1.2.3.tgz");
  const left = { version: "1.2.3", resolved, integrity: verdaccio.integrity.left };
  const packages = { "": { ...manifest, dependencies }, "node_modules/left": left };
  const lockfile = JSON.stringify({ ...manifest, lockfileVersion: 3, packages });
  const files = { "package.json": JSON.stringify({ ...manifest, dependencies }), "package-lock.json": lockfile };
  const box = await project("container", files, { npmrc });
  const result = await box.sh(`npm ci >&2 && node -p 'require("left")' && cat package-lock.json`);
  expect(result.stdout, result.stderr).toBe(`this is left\n${lockfile}`);
});

test("a scope comes from its own registry, and no made-up name reaches the lockfile", async () => {
  const open = await startVerdaccio(["left"]);
  onTestFinished(open.close);
  const npmrc = `${verdaccio.npmrc.replace("registry", "@acme:registry")}registry=${open.url}`;
  const box = await project("container", {}, { npmrc });
  const result = await box.sh("npm install --silent left @acme/app && cat package-lock.json");
  expect(result.stdout, result.stderr).toContain(verdaccio.integrity["@acme/app"]);
  expect(result.stdout).not.toContain("cofferdam.internal");
});
