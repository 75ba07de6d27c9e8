import { existsSync, readFileSync } from "node:fs";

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

function readCertificates(path: string | undefined): string[] {
  try {
    return path ? pemCertificates(readFileSync(path, "latin1")) : [];
  } catch {
    // Node and OpenSSL also pass over a setting that names no readable file. Trusting less fails closed.
    return [];
  }
}

/** The distribution's own bundle, as PEM. */
export function systemCertificates(): string[] {
  return readCertificates(SYSTEM_BUNDLES.find(existsSync));
}

/** Every CA that this host trusts, as PEM: the system's bundle, `SSL_CERT_FILE` and `NODE_EXTRA_CA_CERTS`. */
export function hostCertificates(): string[] {
  const system = systemCertificates();
  return [
    ...new Set([
      ...(system.length > 0 ? system : process.getBuiltinModule("node:tls").rootCertificates),
      ...readCertificates(process.env.SSL_CERT_FILE),
      ...readCertificates(process.env.NODE_EXTRA_CA_CERTS),
    ]),
  ];
}
