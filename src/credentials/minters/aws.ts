import { XMLParser } from "fast-xml-parser";
import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import type { MintOf } from "../../policy/credentials/minters.ts";
import { readCa } from "../sources.ts";
import { withoutIssuing } from "./aws-policy.ts";
import { callService } from "./http.ts";
import { type AwsKeys, resign, signerFor } from "./sigv4.ts";
import type { MintContext, Minter } from "./types.ts";

/** The shortest that STS allows. It cannot revoke one session, so this bounds what outlives a run. */
const SESSION_SECONDS = 900;

const keysSchema = z.object({
  AccessKeyId: z.string(),
  SecretAccessKey: z.string(),
  SessionToken: z.optional(z.string()),
});
const assumedSchema = z.object({
  AssumeRoleResponse: z.object({
    AssumeRoleResult: z.object({
      Credentials: z.extend(keysSchema, { SessionToken: z.string(), Expiration: z.coerce.date() }),
    }),
  }),
});

/** A role session under a session policy. The workload signs with a placeholder, and each request is signed anew. */
export function createMinter(mint: MintOf<"aws">, context: MintContext): Minter {
  return {
    async mint() {
      const session = await assumeRole(mint, context);
      const keys = keysOf(session);
      return {
        secret: session.AccessKeyId,
        secrets: [session.AccessKeyId, session.SecretAccessKey, session.SessionToken],
        expiresAt: session.Expiration.getTime(),
        env: (placeholder) => ({
          AWS_ACCESS_KEY_ID: placeholder,
          AWS_SECRET_ACCESS_KEY: "requests-are-signed-outside-the-sandbox",
          AWS_REGION: mint.region,
          AWS_DEFAULT_REGION: mint.region,
        }),
        sign: (request, placeholder) => resign(request, placeholder, keys),
      };
    },
    // Its leases have no record.
    reclaim: async () => {},
  };
}

async function assumeRole(mint: MintOf<"aws">, context: MintContext) {
  const keys = longLivedKeys(mint, await context.key());
  const url = new URL(
    mint.url ?? `https://sts.${mint.region}.amazonaws.com${mint.region.startsWith("cn-") ? ".cn" : ""}`,
  );
  // Another maker's STS refuses a policy that names an action it does not have.
  const policy = /\.(?:amazonaws\.com(?:\.cn)?|aws)$/.test(url.hostname) ? withoutIssuing(mint.policy) : mint.policy;
  const body = new URLSearchParams({
    Action: "AssumeRole",
    Version: "2011-06-15",
    RoleArn: mint.role,
    // The provider's own audit log then names the run.
    RoleSessionName: `cofferdam-${context.run}`.slice(0, 64),
    DurationSeconds: String(SESSION_SECONDS),
    Policy: JSON.stringify(policy),
    ...(mint.externalId && { ExternalId: mint.externalId }),
  }).toString();
  const { headers } = await signerFor(keys, mint.region, "sts").sign({
    method: "POST",
    protocol: url.protocol,
    hostname: url.hostname,
    path: url.pathname,
    headers: { host: url.host, "content-type": "application/x-www-form-urlencoded" },
    body,
  });
  const ca = await readCa(mint.ca);
  const secrets = [keys.secretAccessKey, keys.sessionToken ?? ""];
  const reply = await callService("AWS STS", url, { method: "POST", headers, body, ca, secrets });
  if (reply.status !== 200)
    throw reply.failure(`Check the key, the session policy, and that it may assume ${mint.role}.`);
  const assumed = assumedSchema.safeParse(new XMLParser({ parseTagValue: false }).parse(reply.text));
  if (assumed.success) return assumed.data.AssumeRoleResponse.AssumeRoleResult.Credentials;
  throw new CofferdamError("credential", `${url.origin} gave no session`, {
    fix: "Check that `url` is an STS endpoint.",
  });
}

function keysOf({ AccessKeyId, SecretAccessKey, SessionToken }: z.output<typeof keysSchema>): AwsKeys {
  return { accessKeyId: AccessKeyId, secretAccessKey: SecretAccessKey, sessionToken: SessionToken };
}

function longLivedKeys({ accessKeyId }: MintOf<"aws">, key: string): AwsKeys {
  if (accessKeyId) return { accessKeyId, secretAccessKey: key };
  try {
    return keysOf(keysSchema.parse(JSON.parse(key)));
  } catch {
    throw new CofferdamError("credential", "the AWS key is not JSON with AccessKeyId and SecretAccessKey", {
      fix: "Let `from` run `aws configure export-credentials`, or set `accessKeyId` beside a bare secret key.",
    });
  }
}
