import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import type { MintOf } from "../../policy/credentials/minters.ts";
import { readCa } from "../sources.ts";
import { below, callService, type Reply } from "./http.ts";
import type { Lease, LeaseRecord, MintContext, Minter } from "./types.ts";

const term = { lease_duration: z.number(), renewable: z.boolean() };
const answerSchema = z.object({
  ...term,
  lease_id: z.string(),
  data: z.nullish(z.record(z.string(), z.unknown())),
  auth: z.nullish(z.object({ ...term, client_token: z.string(), accessor: z.string() })),
});
const capabilitiesSchema = z.object({ data: z.record(z.string(), z.array(z.string())) });

type Call = (path: string, body?: object) => Promise<Reply>;

/** A lease from any of Vault's dynamic engines, or a child token. */
export function createMinter(mint: MintOf<"vault">, context: MintContext): Minter {
  const connect = async (): Promise<Call> => {
    const [token, ca] = await Promise.all([context.key(), readCa(mint.ca)]);
    const headers = { "x-vault-token": token, ...(mint.namespace && { "x-vault-namespace": mint.namespace }) };
    return (path, body) =>
      callService("Vault", below(mint.url, `v1/${path}`), {
        method: body ? "POST" : "GET",
        body: body && JSON.stringify(body),
        headers,
        ca,
        secrets: [token],
      });
  };
  return {
    mint: async () => lease(mint, await connect()),
    reclaim: async (record) => revoke(record, await connect()),
  };
}

async function lease(mint: MintOf<"vault">, call: Call): Promise<Lease> {
  const isToken = mint.path.startsWith("auth/token/create");
  await checkRevocable(
    isToken ? ["auth/token/revoke-accessor"] : [`sys/leases/revoke/${mint.path}/*`, "sys/leases/revoke"],
    call,
  );

  const asked = Date.now();
  const reply = await call(mint.path, mint.parameters ?? (isToken ? {} : undefined));
  const answer = reply.json(answerSchema, `Check that ${mint.path} exists, and that the token's policy allows it.`);
  const { lease_duration: seconds, renewable } = answer.auth ?? answer;
  const handle = answer.auth?.accessor ?? answer.lease_id;
  if (!handle) {
    throw new CofferdamError("credential", `what Vault gives at ${mint.path} has no lease, so it cannot be revoked`, {
      fix: "Name a dynamic engine's path. For a static secret, drop `mint` and let `from` run `vault kv get`.",
    });
  }
  const record: LeaseRecord = { version: 1, kind: answer.auth ? "accessor" : "lease", handle };
  let picked: ReturnType<typeof pick>;
  try {
    picked = pick(mint, answer.auth ? { token: answer.auth.client_token } : (answer.data ?? {}));
  } catch (error) {
    await revoke(record, call);
    throw error;
  }

  const { secret, user, env } = picked;
  const minted: Lease = {
    secret,
    secrets: [secret],
    expiresAt: seconds > 0 ? asked + seconds * 1000 : Infinity,
    record,
    env: () => env,
    user,
    async renew() {
      if (!renewable) return false;
      const now = Date.now();
      const renewal = answer.auth
        ? await call("auth/token/renew-accessor", { accessor: handle, increment: seconds })
        : await call("sys/leases/renew", { lease_id: handle, increment: seconds });
      if (renewal.status >= 400 && renewal.status < 500) return false;
      const renewed = renewal.json(answerSchema, "Check Vault's health.");
      const granted = (renewed.auth ?? renewed).lease_duration;
      minted.expiresAt = now + granted * 1000;
      // Less than was asked for means that the role's maximum is near.
      return granted >= seconds;
    },
    revoke: () => revoke(record, call),
  };
  return minted;
}

/** Asked beforehand: otherwise a missing right would show only at the end, with the lease still alive. */
async function checkRevocable(paths: string[], call: Call): Promise<void> {
  const reply = await call("sys/capabilities-self", { paths });
  const { data } = reply.json(capabilitiesSchema, "Check that the token is valid and has Vault's default policy.");
  if (paths.some((path) => data[path]?.some((right) => right === "update" || right === "root"))) return;
  throw new CofferdamError("credential", "this Vault token may not revoke what it would mint", {
    fix: `Add to its policy: path "${paths[0]}" { capabilities = ["update"] }`,
  });
}

function pick(mint: MintOf<"vault">, data: Record<string, unknown>) {
  const field = (name: string) => {
    const value = data[name];
    if (typeof value === "string" && value) return value;
    throw new CofferdamError("credential", `what Vault gives at ${mint.path} has no text in "${name}"`, {
      fix: `Its fields, for \`field\` and \`reveal\`, are: ${Object.keys(data).join(", ")}`,
    });
  };
  const secret = field(mint.field ?? ("password" in data ? "password" : "token"));
  const env = Object.fromEntries(Object.entries(mint.reveal ?? {}).map(([name, key]) => [name, field(key)]));
  const leaking = Object.keys(env).find((name) => env[name]?.includes(secret));
  if (leaking) {
    throw new CofferdamError("credential", `${leaking} would put the secret itself in the sandbox`, {
      fix: "Remove it from `reveal`.",
    });
  }
  return { secret, env, user: mint.postgres && field("username") };
}

async function revoke({ kind, handle }: LeaseRecord, call: Call): Promise<void> {
  let reply: Reply;
  if (kind === "accessor") reply = await call("auth/token/revoke-accessor", { accessor: handle });
  else {
    // Only the form with the id in its path can be narrowed by a policy, but many policies grant just the other.
    reply = await call(`sys/leases/revoke/${handle}`, { sync: true });
    if (reply.status === 403) reply = await call("sys/leases/revoke", { lease_id: handle, sync: true });
  }
  if (reply.status < 300) return;
  throw reply.failure(
    `Revoke it yourself: vault ${kind === "lease" ? "lease revoke" : "token revoke -accessor"} ${handle}`,
  );
}
