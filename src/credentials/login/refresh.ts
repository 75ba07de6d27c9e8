import * as z from "zod/mini";
import type { LoginSettings } from "../../policy/credentials/index.ts";
import { callService, clientLogin } from "../minters/http.ts";
import { readCa } from "../sources.ts";
import { claimsOf, type Format, type Tokens } from "./formats.ts";

/** How long a token is used whose server does not say when it expires. */
const ASSUMED_SECONDS = 300;

const token = z.string().check(z.regex(/^[!-~]+$/));
const answerSchema = z.object({
  access_token: token,
  refresh_token: z.catch(z.optional(token), undefined),
  id_token: z.catch(z.optional(token), undefined),
  expires_in: z.catch(z.optional(z.coerce.number().check(z.positive())), undefined),
});

export interface Client {
  format: Format;
  settings: LoginSettings;
  secret?: string;
}

/** The refresh grant of RFC 6749, section 6. A token that the server does not replace stays. */
export async function refreshTokens(
  old: Tokens & { refresh: string },
  { format, settings, secret }: Client,
): Promise<Tokens> {
  const clientId = settings.clientId ?? format.clientId ?? "";
  const basic = secret && !format.builtInSecret && clientLogin(clientId, secret);
  const client = basic ? {} : { client_id: clientId, ...(secret && { client_secret: secret }) };
  const fields = { grant_type: "refresh_token", refresh_token: old.refresh, ...client } as Record<string, string>;
  const asked = Date.now();
  const reply = await callService("the OAuth server", new URL(settings.tokenUrl ?? format.tokenUrl ?? ""), {
    method: "POST",
    headers: {
      accept: "application/json",
      "content-type": format.json ? "application/json" : "application/x-www-form-urlencoded",
      ...(basic && { authorization: `Basic ${basic}` }),
    },
    body: format.json ? JSON.stringify(fields) : new URLSearchParams(fields).toString(),
    ca: await readCa(settings.ca),
    secrets: [old.refresh, old.access, secret ?? "", basic || ""],
  });
  const answer = reply.json(answerSchema, `If the login has ended, log in again: ${format.logIn}`);
  const stated = answer.expires_in
    ? asked + answer.expires_in * 1000
    : Number(claimsOf(answer.access_token).exp) * 1000;
  return {
    access: answer.access_token,
    refresh: answer.refresh_token ?? old.refresh,
    id: answer.id_token ?? old.id,
    expiresAt: Math.floor(stated || asked + ASSUMED_SECONDS * 1000),
  };
}
