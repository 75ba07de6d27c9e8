import { createHash, createHmac, pbkdf2, randomBytes } from "node:crypto";
import { promisify } from "node:util";

/** PostgreSQL's default is 4,096. The server picks the count, and must not be able to keep a thread busy with it. */
const MAX_ITERATIONS = 1_000_000;

const hmac = (key: Buffer, text: string) => createHmac("sha256", key).update(text).digest();

/** The client's side of SCRAM-SHA-256 (RFC 5802 and 7677). PostgreSQL takes the user's name from the start-up packet. */
export function startScram(password: string) {
  const nonce = randomBytes(18).toString("base64");
  const opening = `n=,r=${nonce}`;
  return {
    first: `n,,${opening}`,
    /** Our proof, and the one that only a server which knows the password can give. */
    async answer(challenge: string): Promise<{ reply: string; expected: string }> {
      const [, joint = "", salt = "", count = ""] = /^r=([^,]+),s=([^,]+),i=([1-9]\d*)/.exec(challenge) ?? [];
      if (!joint.startsWith(nonce) || Number(count) > MAX_ITERATIONS) {
        throw new Error("the server's SCRAM challenge is not acceptable");
      }
      const normal = password.normalize("NFKC");
      const salted = await promisify(pbkdf2)(normal, Buffer.from(salt, "base64"), Number(count), 32, "sha256");
      const closing = `c=${btoa("n,,")},r=${joint}`;
      const transcript = [opening, challenge, closing].join(",");
      const key = hmac(salted, "Client Key");
      const signature = hmac(createHash("sha256").update(key).digest(), transcript);
      const proof = Buffer.from(key.map((byte, index) => byte ^ signature.readUInt8(index)));
      return {
        reply: `${closing},p=${proof.toString("base64")}`,
        expected: `v=${hmac(hmac(salted, "Server Key"), transcript).toString("base64")}`,
      };
    },
  };
}
