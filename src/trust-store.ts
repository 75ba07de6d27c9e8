import { createSecureContext, type SecureContext } from "node:tls";
import { hostCertificates } from "./host-trust.ts";
import { Recent } from "./recent.ts";

const stores = new Recent<string, SecureContext>(8);

/** The host's CAs and these. Parsing them blocks the process for tens of milliseconds, so all who trust the same share one. */
export function trustStore(extra: string[]): SecureContext {
  const ca = [...extra, ...hostCertificates()];
  const store = stores.get(ca.join()) ?? createSecureContext({ ca });
  stores.set(ca.join(), store);
  return store;
}
