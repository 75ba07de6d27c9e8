import { createHash, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { runServer } from "verdaccio";
import { listen } from "../upstream.ts";
import { directoryWith, run } from "./program.ts";

/** Verdaccio on loopback, with no uplink. The scope `@acme` needs `token`, which may also publish. */
export async function startVerdaccio(names: string[]) {
  const directory = directoryWith();
  const server = await runServer({
    self_path: join(directory, "config.yaml"),
    storage: join(directory, "storage"),
    auth: { htpasswd: { file: join(directory, "htpasswd"), algorithm: "bcrypt", rounds: 4 } },
    uplinks: {},
    packages: {
      "@acme/*": { access: "$authenticated", publish: "$authenticated" },
      "**": { access: "$all", publish: "$authenticated" },
    },
    web: { enable: false },
    log: { type: "stdout", format: "json", level: "fatal" },
  });
  const requests: string[] = [];
  server.prependListener("request", ({ method, url }) => requests.push(`${method} ${url}`));
  const listener = await listen(server);
  const url = `http://127.0.0.1:${listener.port}/`;
  const put = async (path: string, body: object, headers = {}) => {
    const options = { method: "PUT", headers: { "content-type": "application/json", ...headers } };
    const response = await fetch(url + path, { ...options, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  };
  const { token } = await put("-/user/org.couchdb.user:tester", { name: "tester", password: randomUUID() });

  const integrity: Record<string, string> = {};
  for (const name of names) {
    const manifest = { name, version: "1.2.3" };
    const cwd = directoryWith({
      "package/package.json": JSON.stringify(manifest),
      "package/index.js": `module.exports = "this is ${name}";`,
    });
    await run("tar", ["czf", "package.tgz", "package"], { cwd });
    const tarball = readFileSync(join(cwd, "package.tgz"));
    const file = `${name.split("/").pop()}-1.2.3.tgz`;
    integrity[name] = `sha512-${createHash("sha512").update(tarball).digest("base64")}`;
    const dist = { tarball: `${url}${name}/-/${file}`, integrity: integrity[name] };
    const document = {
      name,
      "dist-tags": { latest: "1.2.3" },
      versions: { "1.2.3": { ...manifest, dist } },
      _attachments: { [file]: { data: tarball.toString("base64"), length: tarball.length } },
    };
    await put(name.replace("/", "%2f"), document, { authorization: `Bearer ${token}` });
  }
  const npmrc = `registry=${url}\n${url.slice("http:".length)}:_authToken=${token}\n`;
  return { ...listener, url, token, npmrc, integrity, requests };
}
