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
  return sandbox(tier, { workspace: { path }, egress: { allow: [{ registry: "npm", ...rule }], proxy: false } });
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

test.for([
  ["a loopback registry", () => verdaccio.url],
  ["a mirror", () => "https://mirror.example.test/"],
  ["no address", () => undefined],
])("a lockfile made elsewhere, with %s, installs and stays as it is", async ([, origin]) => {
  const dependencies = { left: "1.2.3" };
  const left = {
    version: "1.2.3",
    resolved: origin()?.concat("left/-/left-1.2.3.tgz"),
    integrity: verdaccio.integrity.left,
  };
  const packages = { "": { ...manifest, dependencies }, "node_modules/left": left };
  const lockfile = JSON.stringify({ ...manifest, lockfileVersion: 3, packages });
  const box = await project("container", {
    "package.json": JSON.stringify({ ...manifest, dependencies }),
    "package-lock.json": lockfile,
  });
  const result = await box.sh(`npm ci --silent && node -p 'require("left")' && cat package-lock.json`);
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
