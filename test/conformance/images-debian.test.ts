/** The whole way: mmdebstrap's Debian, pushed by skopeo, pulled from docker-registry, and changed by apt. */
import { chmodSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { findImage, rootOf } from "../../src/state/images/store.ts";
import { debianLayer, withoutDebian } from "../support/debian-image.ts";
import { sha256, writeLayout } from "../support/image.ts";
import { run } from "../support/servers/program.ts";
import { startRegistry } from "../support/servers/registry.ts";
import { startUpstream } from "../support/upstream.ts";
import { cli, directory, on, sandbox, TIERS } from "./harness.ts";

/** Like a service's package, it adds a user and gives it a directory. */
const CONTROL = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: Tests\nDescription: greets\n";
const POSTINST = "#!/bin/sh -e\nuseradd --system greeter\ninstall -d -o greeter -g greeter /var/lib/greeter\n";

async function startRepository() {
  const files = { "DEBIAN/control": CONTROL, "DEBIAN/postinst": POSTINST, "usr/bin/greet": "#!/bin/sh\necho hello\n" };
  const [source, output] = [directory(files), join(directory(), "greeter.deb")];
  for (const path of ["", "DEBIAN", "DEBIAN/postinst", "usr/bin/greet"]) chmodSync(join(source, path), 0o755);
  await run("dpkg-deb", ["-Zgzip", "--build", source, output]);
  const deb = readFileSync(output);
  const index = `${CONTROL}Filename: greeter.deb\nSize: ${deb.length}\nSHA256: ${sha256(deb).slice(7)}\n`;
  const served = { Packages: index, "greeter.deb": deb };
  const handler = ({ url }, response) =>
    response.writeHead(served[basename(url)] ? 200 : 404).end(served[basename(url)]);
  return startUpstream({ host: "apt.example.test", handler });
}

let image;
let repository;
let registry;
beforeAll(async () => {
  if (withoutDebian()) return;
  [repository, registry] = await Promise.all([startRepository(), startRegistry()]);
  image = await registry.push(writeLayout(directory(), [await debianLayer()]), "debian:test");
}, 300_000);
afterAll(() => Promise.all([repository?.close(), registry?.close()]));
beforeEach(({ skip }) => skip(withoutDebian() !== undefined, withoutDebian()));

const install = () => `echo "deb [trusted=yes] ${repository.url}/ ./" > /etc/apt/sources.list
  apt-get update && apt-get install -y greeter`;

test("run pulls an image that is absent, and shows its progress", async () => {
  const args = ["run", ...on("container"), "--image", image, "--", "dpkg-query", "-s", "apt"];
  const first = await cli(args, { cwd: directory() });
  expect(first).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("install ok installed") });
  expect(first.stderr).toMatch(/pulling localhost.*\n.*downloading [\d.]+ MB/);
  expect((await cli(args, { cwd: directory() })).stderr).not.toContain("pulling");
});

test.for(TIERS)("apt-get install works for the mapped root on %s", { timeout: 180_000 }, async (tier) => {
  const box = await sandbox(tier, { image, root: true, egress: repository.egress });
  const { exitCode, stdout } = await box.sh(`exec 2>&1; ${install()} && greet && id -un greeter`);
  expect(stdout).toMatch(/Setting up greeter.*\s+hello\ngreeter\n$/);
  expect(exitCode).toBe(0);
});

test("the control: without root, it does not", async () => {
  const box = await sandbox("container", { image, egress: repository.egress });
  expect((await box.sh(`exec 2>&1; ${install()}`)).stdout).toContain("requires superuser privilege");
});

test("a build that rewrites the CA bundle still trusts the run's CA, and saves a bundle without it", async () => {
  const bundle = "/etc/ssl/certs/ca-certificates.crt";
  const script = `rm ${bundle}; update-ca-certificates; ${install()}
    openssl s_client -verify_return_error -CAfile ${bundle} -connect ${repository.authority} </dev/null`;
  const file = join(directory({ "policy.json": JSON.stringify({ image, egress: repository.egress }) }), "policy.json");
  const args = ["image", "build", "--policy", file, "--tag", "greeter", ...on("container"), "--", "sh", "-ec", script];
  expect(await cli(args, { cwd: directory() })).toMatchObject({ exitCode: 0 });
  const read = (name, path) => readFileSync(rootOf(findImage(name)) + path, "utf8");
  expect(read("greeter", bundle)).toBe(read(image, bundle));
  expect(read("greeter", "/etc/passwd")).toMatch(/^root:.*\ngreeter:[^\n]*\n$/s);
  expect((await (await sandbox("container", { image: "greeter" })).exec(["greet"])).stdout).toBe("hello\n");
});
