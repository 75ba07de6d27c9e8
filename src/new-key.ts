import { createPrivateKey, generateKeyPairSync, type JsonWebKey } from "node:crypto";

const publicKeyEncoding = { type: "spki", format: "der" } as const;
const privateKeyEncoding = { type: "pkcs8", format: "der" } as const;

/**
 * A new private key. Node hangs for good if it collects garbage while it exports as a JWK a key object that it has just
 * generated, since both take one lock. A key that was parsed has a lock of its own.
 */
export function newPrivateJwk(curve: "Ed25519" | "P-256"): JsonWebKey {
  const { privateKey } =
    curve === "Ed25519"
      ? generateKeyPairSync("ed25519", { publicKeyEncoding, privateKeyEncoding })
      : generateKeyPairSync("ec", { namedCurve: curve, publicKeyEncoding, privateKeyEncoding });
  return createPrivateKey({ key: privateKey, ...privateKeyEncoding }).export({ format: "jwk" });
}
