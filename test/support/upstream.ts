import "reflect-metadata";
import { KeyObject, webcrypto } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import { isIP } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as x509 from "@peculiar/x509";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const newKeys = () => webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);

/** A new CA, and a server certificate from it for these names or addresses. All three are PEM. */
export async function makeCertificates(names: string[]) {
  const [caKeys, keys] = await Promise.all([newKeys(), newKeys()]);
  const shared = { signingAlgorithm: ALGORITHM, notBefore: new Date(Date.now() - 3_600_000) };
  const ca = await x509.X509CertificateGenerator.createSelfSigned({
    ...shared,
    name: `CN=Test CA ${webcrypto.randomUUID()}`,
    keys: caKeys,
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(caKeys.publicKey),
    ],
  });
  const cert = await x509.X509CertificateGenerator.create({
    ...shared,
    subject: "O=Test",
    issuer: ca.subject,
    publicKey: keys.publicKey,
    signingKey: caKeys.privateKey,
    extensions: [
      new x509.SubjectAlternativeNameExtension(names.map((value) => ({ type: isIP(value) ? "ip" : "dns", value }))),
      await x509.AuthorityKeyIdentifierExtension.create(caKeys.publicKey),
    ],
  });
  const key = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }) as string;
  return { ca: `${ca.toString()}\n`, cert: `${cert.toString()}\n`, key };
}

/** Listens on a free loopback port. `close` also cuts open connections. */
export async function listen(server, address = "127.0.0.1") {
  const sockets = new Set<import("node:net").Socket>();
  let connections = 0;
  server.on("connection", (socket) => {
    connections++;
    sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
  });
  await once(server.listen(0, address), "listening");
  return {
    port: server.address().port as number,
    /** How many connections it has ever had. */
    connections: () => connections,
    open: () => sockets.size,
    async close() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => server.close(resolve));
    },
  };
}

export interface UpstreamOptions {
  /** By default, `api.example.test`. */
  host?: string;
  /** By default, `https`. `h2` also speaks HTTP/1.1. */
  protocol?: "http" | "https" | "h2";
  address?: string;
  /** Gets each request with its body unread. By default the body is recorded and the answer is `ok`. */
  handler?: (request: http.IncomingMessage, response: http.ServerResponse) => void;
}

/**
 * A local server with a CA of its own, which records its requests. Its certificate also covers `*.example.test`.
 *
 * @example
 * const api = await startUpstream();
 * await Sandbox.create({ egress: api.egress });   // then fetch `${api.url}/path` inside
 */
export async function startUpstream(options: UpstreamOptions = {}) {
  const { host = "api.example.test", protocol = "https", address = "127.0.0.1", handler } = options;
  const { ca, ...identity } = await makeCertificates([host, "*.example.test", address]);
  const requests: { method: string; url: string; version: string; headers: http.IncomingHttpHeaders; body: string }[] =
    [];
  const onRequest = (request, response) => {
    const { method, url, httpVersion: version, headers } = request;
    const seen = { method, url, version, headers, body: "" };
    requests.push(seen);
    if (handler) return handler(request, response);
    request.on("data", (chunk) => {
      seen.body += chunk;
    });
    request.on("end", () => response.end("ok"));
  };
  const server = {
    http: () => http.createServer(onRequest),
    https: () => https.createServer(identity, onRequest),
    h2: () => http2.createSecureServer({ ...identity, allowHTTP1: true }, onRequest),
  }[protocol]();
  const listener = await listen(server, address);
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-upstream-"));
  const caFile = join(directory, "ca.pem");
  writeFileSync(caFile, ca);
  const authority = `${host}:${listener.port}`;
  return {
    ...listener,
    server,
    requests,
    host,
    authority,
    url: `${protocol === "http" ? "http" : "https"}://${authority}`,
    ca,
    caFile,
    /** The `egress` key of a policy that allows this server. */
    egress: { allow: [authority], pin: { [host]: address }, upstreamCa: [caFile], proxy: false as const },
    async close() {
      await listener.close();
      rmSync(directory, { recursive: true, force: true });
    },
  };
}
