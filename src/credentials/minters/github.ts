import { createPrivateKey, type KeyObject } from "node:crypto";
import { SignJWT } from "jose";
import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import type { MintOf } from "../../policy/credentials/minters.ts";
import { readCa } from "../sources.ts";
import { below, callService } from "./http.ts";
import { sealer, unseal } from "./sealed.ts";
import type { MintContext, Minter } from "./types.ts";

const installationSchema = z.object({ id: z.int() });
const tokenSchema = z.object({ token: z.string().check(z.minLength(1)), expires_at: z.coerce.date() });

/** An installation token of a GitHub App, for the named repositories and permissions alone. */
export function createMinter(mint: MintOf<"github">, context: MintContext): Minter {
  const call = async (method: "GET" | "POST" | "DELETE", path: string, bearer: string, body?: object) =>
    callService("GitHub", below(mint.url ?? "https://api.github.com", path), {
      method,
      headers: {
        accept: "application/vnd.github+json",
        authorization: `Bearer ${bearer}`,
        "user-agent": "cofferdam",
        "x-github-api-version": "2022-11-28",
        ...(body && { "content-type": "application/json" }),
      },
      body: body && JSON.stringify(body),
      ca: await readCa(mint.ca),
      secrets: [bearer],
    });

  const revoke = async (token: string) => {
    const reply = await call("DELETE", "installation/token", token);
    // 401: it has expired or is revoked already.
    if (reply.status !== 204 && reply.status !== 401) throw reply.failure("The token expires within an hour.");
  };

  return {
    async mint() {
      const key = await context.key();
      const assertion = await appAssertion(mint.app, key);
      const [first] = mint.repositories;
      const [seal, found] = await Promise.all([sealer(key), call("GET", `repos/${first}/installation`, assertion)]);
      const { id } = found.json(installationSchema, `Check \`app\` and its key, and that it is installed on ${first}.`);
      const reply = await call("POST", `app/installations/${id}/access_tokens`, assertion, {
        repositories: mint.repositories.map((name) => name.split("/")[1]),
        permissions: mint.permissions,
      });
      const granted = reply.json(tokenSchema, "Ask only for repositories and permissions that the installation has.");
      const { token } = granted;
      const expiresAt = granted.expires_at.getTime();
      const record = seal([token], expiresAt);
      return { secret: token, secrets: [token], expiresAt, record, revoke: () => revoke(token) };
    },
    async reclaim(record) {
      for (const token of await unseal(record, context.key)) await revoke(token);
    },
  };
}

/** Dated a minute back and short of GitHub's ten minutes, for clocks that differ. */
function appAssertion(app: string | number, pem: string): Promise<string> {
  const now = Math.floor(Date.now() / 1000);
  return new SignJWT({ iss: String(app), iat: now - 60, exp: now + 300 })
    .setProtectedHeader({ alg: "RS256" })
    .sign(privateKeyOf(pem));
}

function privateKeyOf(pem: string): KeyObject {
  try {
    // A key kept in a variable often has its line ends written out.
    const key = createPrivateKey(pem.replaceAll("\\n", "\n"));
    if (key.asymmetricKeyType === "rsa") return key;
  } catch {
    // Refused below, like a key of another kind.
  }
  throw new CofferdamError("credential", "the GitHub App's key is not an RSA private key in PEM form", {
    fix: "Point `from` at the .pem file from the app's settings page.",
  });
}
