/** The one secret that replicas share. It is never stored, so whoever has only the database cannot sign or call as one. */
import { createECDH, createHmac, createPrivateKey } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { calculateJwkThumbprint } from "jose";
import { jsonFilesIn, writePrivateJson } from "../../credentials/private-file.ts";
import { describeSource, readSecret } from "../../credentials/sources.ts";
import { CofferdamError } from "../../errors.ts";
import { keyPath } from "../../evidence/head.ts";
import { stateDirectory } from "../../paths.ts";
import { settle } from "../store/settings.ts";
import type { Database } from "../store/tables.ts";

const SHORTEST = 32;
/** What PKCS #8 puts before the seed of an Ed25519 key (RFC 8410). */
const ED25519 = Buffer.from("302e020100300506032b657004220420", "hex");

/** Gives 32 bytes that only a replica can work out, and others for any other words. */
export type Derive = (...purpose: string[]) => Buffer;

export async function openSecret(source: string, database: Database): Promise<Derive> {
  const secret = await readSecret(source);
  const refuse = (problem: string, fix: string) =>
    new CofferdamError("credential", `the replicas' secret in ${describeSource(source)} ${problem}`, { fix });
  if (secret.length < SHORTEST) throw refuse(`has under ${SHORTEST} characters`, "Make one: openssl rand -hex 32");
  const derive: Derive = (...purpose) => createHmac("sha256", secret).update(JSON.stringify(purpose)).digest();
  const proof = derive("proof").toString("hex");
  if ((await settle(database, "secret", proof)) === proof) return derive;
  throw refuse("is not the one that this database was first used with", "Give every replica that same secret.");
}

/** So that any replica verifies any log, and one key set verifies every run's identity. */
export async function installKeys(derive: Derive): Promise<void> {
  const der = Buffer.concat([ED25519, derive("log")]);
  const key = createPrivateKey({ key: der, format: "der", type: "pkcs8" }).export({ format: "jwk" });
  if (!existsSync(keyPath())) writePrivateJson(keyPath(), { version: 1, key });
  if (JSON.parse(readFileSync(keyPath(), "utf8")).key?.d !== key.d) {
    throw new CofferdamError("log", `the logs in ${stateDirectory()} are signed with a key that is not the replicas'`, {
      fix: "Give each replica a new COFFERDAM_HOME.",
    });
  }
  const first = join(stateDirectory(), "identity", "1.json");
  if (jsonFilesIn(dirname(first)).length > 0) return;
  const [curve, d] = [createECDH("prime256v1"), derive("identity")];
  curve.setPrivateKey(d);
  const [x, y] = [1, 33].map((from) => curve.getPublicKey().toString("base64url", from, from + 32));
  const jwk = { kty: "EC", crv: "P-256", x, y, d: d.toString("base64url") };
  writePrivateJson(first, { version: 1, created: Date.now(), jwk: { ...jwk, kid: await calculateJwkThumbprint(jwk) } });
}
