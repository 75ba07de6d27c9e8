import { fileOf, type LoginSettings, type SecretSource } from "../../policy/credentials/index.ts";
import type { HttpRequest } from "../../policy/ports.ts";
import { makePlaceholder, unsignedJwt } from "../placeholder.ts";
import { readSecret } from "../sources.ts";
import type { Supply, SupplyContext } from "../supply.ts";
import { LoginFile } from "./file.ts";
import { claimsOf, FORMATS, pick, type Tokens } from "./formats.ts";
import { Keeper } from "./keeper.ts";
import type { Client } from "./refresh.ts";

/** A placeholder lasts as long as its run, so the program has no reason to refresh it. */
const PLACEHOLDER_SECONDS = 365 * 24 * 3600;
const OPENAI_CLAIM = "https://api.openai.com/auth";

/** Programs read the account from a token's claims, so those are kept. */
function standIn(token: string, exp: number): string {
  const claims = claimsOf(token);
  if (Object.keys(claims).length === 0) return makePlaceholder(token);
  const account = pick(claims[OPENAI_CLAIM], ["chatgpt_account_id", "chatgpt_user_id", "chatgpt_plan_type"]);
  return unsignedJwt({
    ...pick(claims, ["sub", "email"]),
    ...(OPENAI_CLAIM in claims && { [OPENAI_CLAIM]: account }),
    exp,
  });
}

function standIns({ access, refresh, id }: Tokens): Tokens {
  const exp = Math.floor(Date.now() / 1000) + PLACEHOLDER_SECONDS;
  return {
    access: standIn(access, exp),
    refresh: refresh && makePlaceholder(refresh),
    id: id && standIn(id, exp),
    expiresAt: exp * 1000,
  };
}

function isEndpoint(address: string, { host, port, path }: HttpRequest): boolean {
  const url = new URL(address);
  return (
    url.hostname === host &&
    url.pathname === path &&
    Number(url.port || (url.protocol === "https:" ? 443 : 80)) === port
  );
}

/** The user's OAuth login. The sandbox gets a look-alike of its file, and the gateway does the refreshing. */
export async function openLogin(from: SecretSource, settings: LoginSettings, context: SupplyContext): Promise<Supply> {
  const format = FORMATS[settings.format];
  const file = new LoginFile(fileOf(from) ?? "", format);
  const client: Client = {
    format,
    settings,
    secret: settings.clientSecret && (await readSecret(settings.clientSecret)),
  };
  const keeper = new Keeper(file, client, context);
  // Such a program is shown an expired token. It refreshes at once, and so lends the gateway its secret.
  const borrows = format.builtInSecret && !client.secret;
  const fake = standIns(await (borrows ? keeper.stored() : keeper.fresh()));
  const harmless = format.harmless((await file.read()).json);
  const lookAlike = format.write(harmless, borrows ? { ...fake, expiresAt: 1 } : fake);
  const endpoints = [settings.tokenUrl, format.tokenUrl].filter((url) => url !== undefined);
  let attached: string | undefined;
  return {
    placeholder: fake.access,
    setup: { files: { [settings.path ?? format.path ?? ""]: `${JSON.stringify(lookAlike, null, 2)}\n` } },
    async value() {
      attached = (await keeper.fresh()).access;
      return attached;
    },
    tokenEndpoint: {
      serves: (request) => endpoints.some((url) => isEndpoint(url, request)),
      refreshToken: fake.refresh,
      async refresh(fields) {
        if (borrows && typeof fields.client_secret === "string") client.secret = fields.client_secret;
        await keeper.fresh(attached);
        const tokens = { access_token: fake.access, refresh_token: fake.refresh, id_token: fake.id };
        return { ...tokens, token_type: "Bearer", expires_in: PLACEHOLDER_SECONDS };
      },
    },
    close: () => keeper.close(),
  };
}
