/** It is loaded only for a policy that names a webhook. */
import type { Approvals } from "../../authorization/approvals/index.ts";
import { askWebhook } from "../../authorization/approvals/webhook.ts";
import type { Broker } from "../../credentials/index.ts";
import { describeSource, readSecret, readSecretFile } from "../../credentials/sources.ts";
import type { Recorder } from "../../evidence/events.ts";
import type { ApprovalsPolicy } from "../../policy/approvals.ts";
import { fileOf } from "../../policy/credentials/index.ts";
import { webhookKey } from "../../webhook.ts";

/** Whoever holds the secret can approve, so the broker guards it as it does a credential. */
export async function connectWebhook(
  { url, secret: source, ca }: NonNullable<ApprovalsPolicy["webhook"]>,
  { approvals, broker, record }: { approvals: Approvals; broker: Broker; record: Recorder },
): Promise<void> {
  const secret = await readSecret(source);
  const key = webhookKey(secret, describeSource(source));
  broker.guard("approvals.webhook.secret", secret.replace(/^whsec_|=+$/g, ""), fileOf(source));
  const endpoint = { url: new URL(url), key, ca: ca ? [await readSecretFile(ca)] : [] };
  approvals.listen("webhook", askWebhook(endpoint, record));
}
