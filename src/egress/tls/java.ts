import { createHash } from "node:crypto";
import { existsSync, realpathSync } from "node:fs";
import { delimiter, join } from "node:path";
import type { GuestSetup } from "../../policy/ports.ts";

const DEBIAN_STORE = "/etc/ssl/certs/java/cacerts";
const FEDORA_STORE = "/etc/pki/ca-trust/extracted/java/cacerts";

/** A JKS file, which every Java reads without being given its password. */
export function javaKeyStore(certificates: string[]): Buffer {
  const number = (value: number) => Buffer.of(value >>> 24, value >>> 16, value >>> 8, value);
  const text = (ascii: string) => Buffer.concat([Buffer.of(0, ascii.length), Buffer.from(ascii)]);
  const [trustedCertificate, epoch, type] = [number(2), Buffer.alloc(8), text("X.509")];
  const entries = certificates.flatMap((pem, index) => {
    const der = Buffer.from(pem.replace(/-----[A-Z ]+-----/g, ""), "base64");
    return [trustedCertificate, text(`ca-${index}`), epoch, type, number(der.length), der];
  });
  const store = Buffer.concat([number(0xfeedfeed), number(2), number(certificates.length), ...entries]);
  const password = Buffer.from("changeit", "utf16le").swap16();
  return Buffer.concat([store, createHash("sha1").update(password).update("Mighty Aphrodite").update(store).digest()]);
}

/** Where the host's `java` finds its CAs. */
function hostStore(): string | undefined {
  const programs = (process.env.PATH ?? "").split(delimiter).map((directory) => join(directory, "java"));
  const program = programs.find((path) => existsSync(path));
  const store = program && join(realpathSync(program), "../../lib/security/cacerts");
  return store && existsSync(store) ? realpathSync(store) : undefined;
}

/** Java announces `JAVA_TOOL_OPTIONS` at every start, so that is set only where Java would not find the store. */
export function javaTrust(certificates: string[]): GuestSetup {
  const store = javaKeyStore(certificates);
  const own = hostStore();
  if (own === DEBIAN_STORE) return { env: {}, files: { [own]: store } };
  if (own === FEDORA_STORE) return { env: {}, files: { [own]: store, "/etc/pki/java/cacerts": store } };
  return { env: { JAVA_TOOL_OPTIONS: `-Djavax.net.ssl.trustStore=${DEBIAN_STORE}` }, files: { [DEBIAN_STORE]: store } };
}
