import { existsSync, readdirSync, readFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";

/** Where Debian, Fedora, SUSE and Alpine keep their bundle. */
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** The certificates in PEM text, and nothing else that it holds, such as a private key. */
export function pemCertificates(text: string): string[] {
  return text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
}

/** Node and OpenSSL also pass over a setting that names nothing readable. Trusting less fails closed. */
function orNone(read: () => string[]): string[] {
  try {
    return read();
  } catch {
    return [];
  }
}

/** By path. Each start reads the files again, but only a change is parsed. */
const parsed = new Map<string, { bytes: Buffer; certificates: string[] }>();

function readCertificates(path: string): string[] {
  const [bytes, known] = [readFileSync(path), parsed.get(path)];
  if (known?.bytes.equals(bytes)) return known.certificates;
  const certificates = pemCertificates(bytes.toString("latin1"));
  parsed.set(path, { bytes, certificates });
  return certificates;
}

/** As in OpenSSL, only the files that are named by their subject's hash count. */
function hashedFiles(directory: string): string[] {
  const names = orNone(() => readdirSync(directory)).filter((name) => /^[\da-f]{8}\.\d+$/.test(name));
  return names.map((name) => join(directory, name));
}

/** The path of the distribution's own bundle. */
export function systemBundle(): string | undefined {
  return SYSTEM_BUNDLES.find((path) => existsSync(path));
}

/**
 * Every CA that this host trusts, as PEM: the system's bundle, `SSL_CERT_FILE`, `SSL_CERT_DIR` and
 * `NODE_EXTRA_CA_CERTS`.
 */
export function hostCertificates(): string[] {
  const { SSL_CERT_FILE, SSL_CERT_DIR = "", NODE_EXTRA_CA_CERTS } = process.env;
  const bundle = systemBundle();
  // The bundle's own directory repeats it, a file at a time.
  const directories = SSL_CERT_DIR.split(delimiter).filter((path) => path && path !== dirname(bundle ?? ""));
  const files = new Set([bundle, SSL_CERT_FILE, NODE_EXTRA_CA_CERTS, ...directories.flatMap(hashedFiles)]);
  const builtIn = bundle ? [] : process.getBuiltinModule("node:tls").rootCertificates;
  const read = [...files].flatMap((path) => (path ? orNone(() => readCertificates(path)) : []));
  return [...new Set([...builtIn, ...read])];
}
