/** For providers that revoke a token only when shown it. The long-lived key, which we never store, locks it. */
import { createCipheriv, createDecipheriv, randomBytes, scrypt } from "node:crypto";
import { promisify } from "node:util";
import { CofferdamError } from "../../errors.ts";
import type { LeaseRecord } from "./types.ts";

/** Slow on purpose: a client secret may be a person's choice, and the record would let one test guesses. */
const derive = promisify<string, Buffer, number, Buffer>(scrypt);

/** The slow part comes before a token is asked for: a crash between its issue and its record leaves it to expire. */
export async function sealer(key: string): Promise<(tokens: string[], expiresAt: number | undefined) => LeaseRecord> {
  const salt = randomBytes(16);
  const derived = await derive(key, salt, 32);
  return (tokens, expiresAt) => {
    const nonce = randomBytes(12);
    const cipher = createCipheriv("aes-256-gcm", derived, nonce);
    const locked = Buffer.concat([cipher.update(tokens.join("\n")), cipher.final()]);
    const handle = [salt, nonce, locked, cipher.getAuthTag()].map((part) => part.toString("base64url")).join(".");
    return { version: 1, kind: "sealed", handle, expiresAt };
  };
}

/** The tokens that may still be alive. Once they have expired, the key is not asked for. */
export async function unseal(record: LeaseRecord, key: () => Promise<string>): Promise<string[]> {
  if ((record.expiresAt ?? Infinity) < Date.now()) return [];
  const part = (index: number) => Buffer.from(record.handle.split(".")[index] ?? "", "base64url");
  const derived = await derive(await key(), part(0), 32);
  try {
    const decipher = createDecipheriv("aes-256-gcm", derived, part(1), { authTagLength: 16 }).setAuthTag(part(3));
    return Buffer.concat([decipher.update(part(2)), decipher.final()])
      .toString()
      .split("\n");
  } catch {
    throw new CofferdamError(
      "credential",
      "a crashed run's token was minted with another key, so it cannot be revoked",
      {
        fix: "Run any cofferdam command with the earlier key in place, or revoke the token at its provider.",
      },
    );
  }
}
