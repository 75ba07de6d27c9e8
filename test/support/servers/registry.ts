/** Debian's docker-registry, with TLS and token authentication or with neither. skopeo pushes to it. */
import { createPrivateKey } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { SignJWT } from "jose";
import { makeCertificates, startUpstream } from "../upstream.ts";
import { directoryWith, freePort, run, startProgram } from "./program.ts";

export const LOGIN = { username: "builder", password: "made-up:pass word", identityToken: "made-up-refresh" };
export const BASIC = Buffer.from(`${LOGIN.username}:${LOGIN.password}`).toString("base64");

/** Anyone may pull below public/. All else needs the login. */
function startTokenService({ cert, key }) {
  const handler = async (request, response) => {
    const given = new URLSearchParams(request.method === "POST" ? await text(request) : request.url.split("?")[1]);
    const { authorization } = request.headers;
    const isRefresh = given.get("grant_type") === "refresh_token" && given.get("refresh_token") === LOGIN.identityToken;
    const isKnown = isRefresh || authorization === `Basic ${BASIC}`;
    if (!isKnown && (authorization || request.method === "POST")) return response.writeHead(401).end();
    const access = given.getAll("scope").map((scope) => {
      const [type, name, actions] = scope.split(":");
      return { type, name, actions: isKnown ? actions.split(",") : name.startsWith("public/") ? ["pull"] : [] };
    });
    const token = await new SignJWT({ access, iss: "tests", aud: given.get("service") })
      .setProtectedHeader({ alg: "ES256", typ: "JWT", x5c: [cert.replace(/-----.*?-----|\s/g, "")] })
      .setExpirationTime("5m")
      .sign(createPrivateKey(key));
    response.end(JSON.stringify(isRefresh ? { access_token: token } : { token }));
  };
  return startUpstream({ host: "localhost", handler });
}

export async function startRegistry({ secure = false } = {}) {
  const { ca, cert, key } = await makeCertificates(["localhost", "registry.example.test"]);
  const tokens = secure ? await startTokenService({ cert, key }) : undefined;
  const directory = directoryWith({ cert, key, ca, trust: ca + (tokens?.ca ?? "") });
  const [port, at] = [await freePort(), (name) => join(directory, name)];
  const token = { realm: `${tokens?.url}/token`, service: "registry", issuer: "tests", rootcertbundle: at("ca") };
  const settings = {
    version: "0.1",
    log: { level: "error", accesslog: { disabled: true } },
    storage: { filesystem: { rootdirectory: at("data") } },
    http: { addr: `127.0.0.1:${port}`, ...(secure && { tls: { certificate: at("cert"), key: at("key") } }) },
    ...(secure && { auth: { token } }),
  };
  const file = join(directoryWith({ "settings.yml": JSON.stringify(settings) }), "settings.yml");
  const stop = await startProgram(["docker-registry", "serve", file], { env: { PATH: process.env.PATH } }, async () => {
    const socket = connect(port, "127.0.0.1");
    await once(socket, "connect");
    socket.destroy();
  });
  const host = `localhost:${port}`;
  return {
    host,
    port,
    tokens,
    /** For SSL_CERT_FILE. */
    trust: at("trust"),
    /** Where it keeps a blob. */
    blob: (digest) => at(`data/docker/registry/v2/blobs/sha256/${digest.slice(7, 9)}/${digest.slice(7)}/data`),
    /** Gives the image's reference. */
    async push(layout, name, ...flags) {
      const login = secure ? [`--dest-creds=${LOGIN.username}:${LOGIN.password}`] : [];
      await skopeo("--all", "--dest-tls-verify=false", ...login, ...flags, `oci:${layout}`, `docker://${host}/${name}`);
      return `${host}/${name}`;
    },
    async close() {
      await stop();
      await tokens?.close();
    },
  };
}

/** `skopeo copy`, with none of the user's settings. */
export function skopeo(...args) {
  const env = { PATH: process.env.PATH, HOME: directoryWith() };
  return run("skopeo", ["--insecure-policy", "copy", "--quiet", ...args], {
    env: { ...env, XDG_RUNTIME_DIR: env.HOME },
  });
}
