import { createHash } from "node:crypto";
import { existsSync, realpathSync } from "node:fs";
import { delimiter, join } from "node:path";
import type { GuestSetup } from "../../policy/ports.ts";

const DEBIAN_STORE = "/etc/ssl/certs/java/cacerts";
const FEDORA_STORE = "/etc/pki/ca-trust/extracted/java/cacerts";
const BEGIN = "-----BEGIN CERTIFICATE-----";
const [MAGIC, VERSION] = [0xfeedfeed, 2];
const [TRUSTED_CERTIFICATE, NO_DATE] = ["\0\0\0\x02", "\0".repeat(8)];

/** A JKS file, which every Java reads without being given its password. */
export function javaKeyStore(certificates: string[]): Buffer {
  // One buffer, since this is on the way to every start. No entry is longer than its PEM text.
  const store = Buffer.alloc(certificates.reduce((size, pem) => size + pem.length, 32));
  store.writeUInt32BE(MAGIC);
  store.writeUInt32BE(VERSION, 4);
  let at = store.writeUInt32BE(certificates.length, 8);
  for (const [index, pem] of certificates.entries()) {
    const alias = `ca-${index}`;
    at += store.write(`${TRUSTED_CERTIFICATE}\0${String.fromCharCode(alias.length)}${alias}${NO_DATE}\0\x05X.509`, at);
    const size = store.write(pem.slice(BEGIN.length, pem.lastIndexOf("-----END")), at + 4, "base64");
    at = store.writeUInt32BE(size, at) + size;
  }
  const password = Buffer.from("changeit", "utf16le").swap16();
  const checksum = createHash("sha1").update(password).update("Mighty Aphrodite").update(store.subarray(0, at));
  return store.subarray(0, at + checksum.digest().copy(store, at));
}

/** Where the host's `java` finds its CAs. */
function hostStore(): string | undefined {
  const programs = (process.env.PATH ?? "").split(delimiter).map((directory) => join(directory, "java"));
  const program = programs.find((path) => existsSync(path));
  const store = program && join(realpathSync.native(program), "../../lib/security/cacerts");
  return store && existsSync(store) ? realpathSync.native(store) : undefined;
}

/** Java announces `JAVA_TOOL_OPTIONS` at every start, so that is set only where Java would not find the store. */
export function javaTrust(certificates: string[]): GuestSetup {
  const store = javaKeyStore(certificates);
  const own = hostStore();
  if (own === DEBIAN_STORE) return { env: {}, files: { [own]: store } };
  if (own === FEDORA_STORE) return { env: {}, files: { [own]: store, "/etc/pki/java/cacerts": store } };
  return { env: { JAVA_TOOL_OPTIONS: `-Djavax.net.ssl.trustStore=${DEBIAN_STORE}` }, files: { [DEBIAN_STORE]: store } };
}
