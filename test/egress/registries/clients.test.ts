/** Each preset with its own client, in a sandbox. Privilege changes nothing here, so this runs once. */
import { writeFileSync } from "node:fs";
import { afterAll, describe, expect, test } from "vitest";
import { directory, sandbox, TIERS } from "../../conformance/harness.ts";
import { coordinates, startPackages } from "../../support/servers/packages.ts";
import { describeWith, onPath, run } from "../../support/servers/program.ts";
import { asUser } from "./support.ts";

const server = await startPackages();
afterAll(server.close);
const { url, password, caFile } = server;
const netrc = `machine 127.0.0.1 login me password ${password}`;

/** `fetch` is a script that gets the package `$1` and prints its text. */
function proves(registry, { settings, workspace = {}, fetch, named = (name) => name, version = "1.2.3", policy = {} }) {
  // The gateway is the same on every tier, and under gVisor the other clients are slow to start.
  test.for(registry === "go" ? TIERS : TIERS.slice(0, 1))(
    "on %s, it gets a private package but not a denied one",
    async (tier) => {
      const home = asUser(settings, { APT_CONFIG: "~/apt.conf", CARGO_HTTP_CAINFO: caFile });
      writeFileSync(`${home}/apt.conf`, `Dir::Etc "${home}/apt";`);
      const egress = { allow: [{ registry, deny: [named("banned")] }], upstreamCa: [caFile], proxy: false };
      const box = await sandbox(tier, { egress, workspace: { path: directory(workspace) }, ...policy });
      const get = (name) => box.exec(["sh", "-ec", fetch, "sh", name]);

      const wanted = await get("wanted");
      expect(wanted.stdout, wanted.stderr).toContain("this is wanted");
      const before = await box.events();
      expect(before.filter(({ type, decision }) => decision === "deny" && type !== "file")).toEqual([]);
      expect(before).toContainEqual(expect.objectContaining({ registry, package: named("wanted"), version }));

      expect((await get("banned")).exitCode).not.toBe(0);
      expect(await box.events()).toContainEqual(
        expect.objectContaining({ package: named("banned"), decision: "deny" }),
      );
      expect(server.requests.filter((request) => request.url.includes("banned"))).toEqual([]);

      const inside = await box.sh("env; grep -rsah -e 127-0-0-1 -e assword /etc/apt ~");
      expect(inside.stdout).toContain("cofferdam.internal");
      expect(inside.stdout).not.toContain(password);
    },
  );
}

describe("pip", () =>
  proves("pypi", {
    settings: { ".config/pip/pip.conf": `[global]\nindex-url = ${url}/pypi/simple`, ".netrc": netrc },
    fetch: "/usr/bin/python3 -m pip install --target lib $1; /usr/bin/python3 lib/$1.py",
  }));

describe("go", () =>
  proves("go", {
    settings: { ".config/go/env": `GOPROXY=${url}/go,direct\nGOSUMDB=off`, ".netrc": netrc },
    workspace: { "go.mod": "module job\n" },
    fetch: "go get example.test/$1; cat ~/go/pkg/mod/example.test/$1@v1.2.3/text.go",
    named: (name) => `example.test/${name}`,
    version: "v1.2.3",
  }));

const pomWith = (name) => `<project><modelVersion>4.0.0</modelVersion>${coordinates("job")}
  <build><extensions><extension>${coordinates(name)}</extension></extensions></build></project>`;

// Maven fetches a build extension itself, so the registry needs no plugins.
describe("mvn", () =>
  proves("maven", {
    settings: {
      ".m2/settings.xml": `<settings>
        <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>${url}/maven</url></mirror></mirrors>
        <servers><server><id>ours</id><username>me</username><password>${password}</password></server></servers>
      </settings>`,
    },
    workspace: { "wanted.xml": pomWith("wanted"), "banned.xml": pomWith("banned") },
    fetch: "mvn -B -q -f $1.xml validate >&2; cat ~/.m2/repository/test/example/$1/1.2.3/*.jar",
    named: (name) => `test.example:${name}`,
  }));

describe("apt-get", () =>
  proves("apt", {
    settings: {
      "apt/sources.list.d/ours.sources": `Types: deb\nURIs: ${url}/apt\nSuites: ./\n`,
      "apt/trusted.gpg.d/ours.asc": server.files["apt/key.asc"],
      "apt/auth.conf.d/ours.conf": netrc,
      "apt/preferences": "Package: wanted banned\nPin: version 1.2.3\nPin-Priority: 990",
    },
    fetch:
      "apt-get update --error-on=any; apt-get download $1; apt-cache policy $1 | grep 990; dpkg-deb -x $1_*.deb $1; cat $1/text.txt",
  }));

const toolchain = onPath("rustc") && (await run("rustc", ["--print", "sysroot"])).stdout.trim();

describeWith(["cargo", "rustc"], "cargo", () =>
  proves("crates", {
    settings: {
      ".cargo/config.toml": `[source.crates-io]\nreplace-with = "ours"\n[registries.ours]\nindex = "sparse+${url}/crates/index/"`,
      ".cargo/credentials.toml": `[registries.ours]\ntoken = "${password}"`,
    },
    policy: toolchain === "/usr" ? {} : { mounts: [toolchain] },
    fetch: `PATH=${toolchain}/bin:$PATH; cargo new --vcs none uses-$1; cd uses-$1
      echo "$1 = '1'" >> Cargo.toml; echo "fn main() { print!(\\"{}\\", $1::TEXT) }" > src/main.rs
      cargo run; ! grep cofferdam Cargo.lock`,
  }),
);
