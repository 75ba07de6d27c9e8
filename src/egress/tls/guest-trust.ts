import { hostCertificates, systemBundle } from "../../host-trust.ts";
import type { GuestSetup } from "../../policy/ports.ts";
import { javaTrust } from "./java.ts";

const BUNDLE = "/etc/ssl/certs/ca-certificates.crt";
const RUN_CA = "/etc/ssl/cofferdam-ca.pem";

/** For clients that carry CAs of their own, or were built to look for them elsewhere. */
const BUNDLE_VARIABLES = [
  "SSL_CERT_FILE",
  "CURL_CA_BUNDLE",
  "GIT_SSL_CAINFO",
  "REQUESTS_CA_BUNDLE",
  "PIP_CERT",
  "HTTPLIB2_CA_CERTS",
  "AWS_CA_BUNDLE",
  "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
  "CARGO_HTTP_CAINFO",
  "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
  "NIX_SSL_CERT_FILE",
  "DENO_CERT",
];

/**
 * Makes clients inside trust the run's CA. Under a `tcp://` rule they meet the real server, so with `upstreamCa`, even
 * an empty one, they also trust that and what the host does.
 */
export function guestTrust(runCa: string, upstreamCa: string[] | undefined): GuestSetup {
  const trusted = [runCa, ...(upstreamCa ? [...upstreamCa, ...hostCertificates()] : [])];
  const bundle = `${trusted.join("\n")}\n`;
  const java = javaTrust(trusted);
  // Node parses these at every start, and has the public ones built in.
  const forNode = `${[runCa, ...(upstreamCa ?? [])].join("\n")}\n`;
  return {
    env: {
      ...Object.fromEntries(BUNDLE_VARIABLES.map((name) => [name, BUNDLE])),
      NODE_EXTRA_CA_CERTS: RUN_CA,
      ...java.env,
    },
    // GnuTLS reads no variable, only the path that its distribution built in.
    files: { [BUNDLE]: bundle, [systemBundle() ?? BUNDLE]: bundle, [RUN_CA]: forNode, ...java.files },
  };
}
