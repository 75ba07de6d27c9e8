// A project to work in: packages for npm to install, C to build, and as many files as a measurement wants.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { ROOT } from "../scripts/lib/process.mjs";

const PACKAGES = { count: 50, largest: 300_000 };
export const WORK = {
  "npm install":
    "npm install --cache .cache --ignore-scripts --no-audit --no-fund --no-update-notifier --fetch-retries 0",
  "C build": "cd native && echo guest/*.c | xargs -P2 -n1 cc -O2 -D_GNU_SOURCE -I. -c && ar rc all.a *.o",
};
export const CLEAN = "rm -rf node_modules package-lock.json .cache native/*.[oa]";

/** Real packages, from those installed here, each with a manifest that names no dependency or script. */
function packAll(directory) {
  const tarballs = new Map();
  for (const name of readdirSync(join(ROOT, "node_modules"))) {
    const source = join(ROOT, "node_modules", name);
    if (tarballs.size === PACKAGES.count || !existsSync(join(source, "package.json"))) continue;
    writeFileSync(join(directory, "package.json"), JSON.stringify({ name, version: "1.0.0" }));
    const files = readdirSync(source).filter((file) => !["package.json", "node_modules"].includes(file));
    const parts = ["-C", directory, "package.json", "-C", source, "--", ...files];
    const tarball = execFileSync("tar", ["cz", "--transform=s,^,package/,", ...parts], { maxBuffer: Infinity });
    if (tarball.length <= PACKAGES.largest) tarballs.set(name, tarball);
  }
  return tarballs;
}

/** Serves the packages on loopback. `furnish` writes a project that asks for them at `host`. */
export async function servePackages(scratch) {
  const tarballs = packAll(scratch);
  const server = createServer(({ url }, response) => response.end(tarballs.get(url.slice(1, -".tgz".length))));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  return {
    port,
    furnish(path, host) {
      cpSync(join(ROOT, "native"), join(path, "native"), { recursive: true });
      const entries = [...tarballs.keys()].map((name) => [name, `http://${host}:${port}/${name}.tgz`]);
      writeFileSync(join(path, "package.json"), JSON.stringify({ dependencies: Object.fromEntries(entries) }));
    },
    close: () => server.close(),
  };
}

/** The path of file `n`. A directory holds ten files, or up to ten directories. */
export const fileNumber = (n) => `src/${[...String(n).padStart(6, "0")].join("/")}.txt`;

export function fill(path, count, content = (n) => `line ${n}\n`.repeat(20)) {
  for (let n = 0; n < count; n++) {
    const file = join(path, fileNumber(n));
    if (n % 10 === 0) mkdirSync(join(file, ".."), { recursive: true });
    writeFileSync(file, content(n));
  }
}
