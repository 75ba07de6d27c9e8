/** The keys that sign run identities. They are numbered files, and the highest number signs. */
import type { JsonWebKey } from "node:crypto";
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { calculateJwkThumbprint } from "jose";
import * as z from "zod/mini";
import { CofferdamError, errnoOf } from "../../errors.ts";
import { newPrivateJwk } from "../../new-key.ts";
import { stateDirectory } from "../../paths.ts";
import { jsonFilesIn, writePrivateJson } from "../private-file.ts";

/** One of the algorithms that SPIFFE allows for a JWT, and that cloud providers accept. */
export const ALGORITHM = "ES256";
export const TOKEN_LIFETIME_MS = 5 * 60_000;
/** What verifiers commonly allow for clocks that differ. */
export const CLOCK_SKEW_MS = 60_000;

const text = z.string();
const keyFile = z.object({
  version: z.literal(1),
  created: z.number(),
  jwk: z.object({ kid: text, kty: z.literal("EC"), crv: text, x: text, y: text, d: text }),
});

export type SigningKey = z.output<typeof keyFile>["jwk"];

function pathOf(number: number): string {
  return join(stateDirectory(), "identity", `${number}.json`);
}

/** Newest first. */
function numbers(): number[] {
  const found = jsonFilesIn(join(stateDirectory(), "identity")).map((name) => Number(name.slice(0, -".json".length)));
  return found.filter(Number.isInteger).sort((one, other) => other - one);
}

function read(number: number): z.output<typeof keyFile> {
  try {
    return keyFile.parse(JSON.parse(readFileSync(pathOf(number), "utf8")));
  } catch (error) {
    // A parser's own message would quote the key.
    throw new CofferdamError(
      "credential",
      `cannot read the signing key ${pathOf(number)} (${errnoOf(error) ?? "damaged"})`,
      {
        fix: "Replace it: cofferdam identity rotate --drop-old",
      },
    );
  }
}

/** Of several processes that add this number at once, one wins, and all use its key. */
async function add(number: number): Promise<void> {
  const jwk = newPrivateJwk("P-256");
  const kid = await calculateJwkThumbprint(jwk);
  try {
    writePrivateJson(pathOf(number), { version: 1, created: Date.now(), jwk: { ...jwk, kid } }, { exclusive: true });
  } catch (error) {
    if (errnoOf(error) !== "EEXIST") throw error;
  }
}

/** The key that signs now. The first call makes one. */
export async function signingKey(): Promise<SigningKey> {
  const [newest] = numbers();
  if (newest === undefined) await add(1);
  return read(newest ?? 1).jwk;
}

/** The keys that a valid token may be signed with, newest first. Older ones are deleted. */
function liveKeys(): SigningKey[] {
  const keys: SigningKey[] = [];
  let retired = Infinity;
  for (const number of numbers()) {
    if (Date.now() > retired + TOKEN_LIFETIME_MS + CLOCK_SKEW_MS) {
      rmSync(pathOf(number), { force: true });
      continue;
    }
    const { created, jwk } = read(number);
    keys.push(jwk);
    retired = created;
  }
  return keys;
}

/** The JSON Web Key Set that verifies this machine's runs. */
export async function publicKeys(): Promise<{ keys: JsonWebKey[] }> {
  await signingKey();
  return { keys: liveKeys().map(({ d: _private, ...key }) => ({ ...key, alg: ALGORITHM, use: "sig" })) };
}

/** Signs with a new key from now on. Old keys stay published until their tokens have expired, unless dropped. */
export async function rotateKey({ dropOld = false } = {}): Promise<void> {
  const old = numbers();
  await add((old[0] ?? 0) + 1);
  if (dropOld) for (const number of old) rmSync(pathOf(number), { force: true });
}
