import { createHash, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { startUpstream } from "../upstream.ts";
import { directoryWith, run } from "./program.ts";

const digest = (data, algorithm = "sha256") => createHash(algorithm).update(data).digest("hex");

/** What a shell command that is run among these files leaves in `$OUT`. */
async function built(command: string, files) {
  const OUT = join(directoryWith(), "out");
  await run("sh", ["-ec", command], { cwd: directoryWith(files), env: { ...process.env, OUT } });
  return readFileSync(OUT);
}
const zip = (files) =>
  built(
    `/usr/bin/python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as out:
    for name in sys.argv[2:]: out.write(name)' "$OUT" ${Object.keys(files).join(" ")}`,
    files,
  );

async function wheel(name: string) {
  const [file, info] = [`${name}-1.2.3-py3-none-any.whl`, `${name}-1.2.3.dist-info`];
  const data = await zip({
    [`${name}.py`]: `print("this is ${name}")`,
    [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: 1.2.3\n`,
    [`${info}/WHEEL`]: "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    [`${info}/RECORD`]: "",
  });
  const page = `<!DOCTYPE html><a href="../../packages/${file}#sha256=${digest(data)}">${file}</a>`;
  return { [`pypi/simple/${name}/`]: page, [`pypi/packages/${file}`]: data };
}

async function crate(name: string, url: string) {
  const data = await built('tar czf "$OUT" *', {
    [`${name}-1.2.3/Cargo.toml`]: `[package]\nname = "${name}"\nversion = "1.2.3"\nedition = "2021"`,
    [`${name}-1.2.3/src/lib.rs`]: `pub const TEXT: &str = "this is ${name}";`,
  });
  const entry = { name, vers: "1.2.3", deps: [], features: {}, cksum: digest(data), yanked: false };
  return {
    "crates/index/config.json": JSON.stringify({ dl: `${url}/crates/files`, api: url, "auth-required": true }),
    [`crates/index/${name.slice(0, 2)}/${name.slice(2, 4)}/${name}`]: JSON.stringify(entry),
    [`crates/files/${name}/1.2.3/download`]: data,
  };
}

async function goModule(name: string) {
  const path = `example.test/${name}`;
  const source = `package ${name}\nconst Text = "this is ${name}"`;
  const data = await zip({ [`${path}@v1.2.3/go.mod`]: `module ${path}\n`, [`${path}@v1.2.3/text.go`]: source });
  return {
    [`go/${path}/@v/list`]: "v1.2.3\n",
    [`go/${path}/@v/v1.2.3.info`]: '{"Version":"v1.2.3"}',
    [`go/${path}/@v/v1.2.3.mod`]: `module ${path}\n`,
    [`go/${path}/@v/v1.2.3.zip`]: data,
  };
}

export const coordinates = (name: string, group = "test.example", version = "1.2.3") =>
  `<groupId>${group}</groupId><artifactId>${name}</artifactId><version>${version}</version>`;

async function artifact(name: string, group = "test.example", version = "1.2.3") {
  const stem = `maven/${group.replaceAll(".", "/")}/${name}/${version}/${name}-${version}`;
  const pom = `<project><modelVersion>4.0.0</modelVersion>${coordinates(name, group, version)}</project>`;
  const jar = await zip({ "text.txt": `this is ${name}` });
  const sums = { [`${stem}.pom.sha1`]: digest(pom, "sha1"), [`${stem}.jar.sha1`]: digest(jar, "sha1") };
  return { [`${stem}.pom`]: pom, [`${stem}.jar`]: jar, ...sums };
}

async function signedArchive(names: string[]) {
  const files = {};
  let index = "";
  for (const name of names) {
    const control = `Package: ${name}\nVersion: 1.2.3\nArchitecture: all\nMaintainer: Test\nDescription: test\n`;
    const path = `pool/main/${name}_1.2.3_all.deb`;
    const contents = { "DEBIAN/control": control, "text.txt": `this is ${name}` };
    const data = await built('chmod 755 DEBIAN; dpkg-deb --build . "$OUT"', contents);
    files[`apt/${path}`] = data;
    index += `${control}Filename: ${path}\nSize: ${data.length}\nSHA256: ${digest(data)}\n\n`;
  }
  const release = `Date: ${new Date(0).toUTCString()}\nSHA256:\n ${digest(index)} ${index.length} Packages\n`;
  const cwd = directoryWith({ release });
  const sign = `trap 'gpgconf --kill gpg-agent' EXIT
    gpg --batch --passphrase '' --quick-generate-key Test ed25519 sign
    gpg --armor --export > key; gpg --clearsign release`;
  await run("sh", ["-ec", sign], { cwd, env: { PATH: process.env.PATH, GNUPGHOME: cwd } });
  const [key, signed] = ["key", "release.asc"].map((name) => readFileSync(join(cwd, name)));
  return { ...files, "apt/Packages": index, "apt/InRelease": signed, "apt/key.asc": key };
}

/**
 * A private registry on loopback, over TLS, with the packages `wanted` and `banned` at version 1.2.3 below `/pypi`,
 * `/crates`, `/go`, `/maven` and `/apt`. Every request needs `password`, as the user `me`'s or as Cargo's bare token.
 */
export async function startPackages() {
  const password = randomUUID();
  const files = {};
  const server = await startUpstream({
    handler({ url = "", headers }, response) {
      const known = [password, `Basic ${btoa(`me:${password}`)}`].includes(headers.authorization ?? "");
      const file = files[url.slice(1)];
      const type = url.endsWith("/") ? "text/html" : "application/octet-stream";
      response.writeHead(known ? (file ? 200 : 404) : 401, { "content-type": type }).end(known ? file : undefined);
    },
  });
  const url = `https://127.0.0.1:${server.port}`;
  const names = ["wanted", "banned"];
  const parts = await Promise.all([
    ...names.flatMap((name) => [wheel(name), crate(name, url), goModule(name), artifact(name)]),
    // Maven before 3.9 adds this to every build extension.
    artifact("plexus-utils", "org.codehaus.plexus", "1.1"),
    signedArchive(names),
  ]);
  return { ...server, url, password, files: Object.assign(files, ...parts) };
}
