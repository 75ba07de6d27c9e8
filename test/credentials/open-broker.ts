import { join } from "node:path";
import { beforeEach, onTestFinished, vi } from "vitest";
import { Broker } from "../../src/credentials/index.ts";
import { credentialsSchema } from "../../src/policy/credentials/index.ts";
import { resolvePolicy } from "../../src/policy/load.ts";
import { createAuthorization } from "../../src/sandbox/wiring/authorization.ts";
import { directoryWith } from "../support/servers/program.ts";

export const SECRET = "made-up-Secret_7f3a9c1e5b2d";
export const HOST = "api.example.test";

beforeEach(() => {
  vi.stubEnv("COFFERDAM_HOME", directoryWith());
  vi.stubEnv("TEST_KEY", SECRET);
  return () => vi.unstubAllEnvs();
});

export function request(fields = {}) {
  return {
    host: HOST,
    port: 443,
    secure: true,
    method: "GET",
    path: "/",
    search: "",
    hasBody: false,
    headers: {},
    ...fields,
  };
}

/** A broker that lasts until the test ends. */
export async function openBroker(credentials = {}, identity = {}) {
  const events = [];
  const onRevoked = vi.fn();
  const run = crypto.randomUUID().slice(0, 8);
  const runDirectory = join(process.env.COFFERDAM_HOME, "runs", run);
  const record = (event) => events.push(event);
  const { pushes, approvals } = await createAuthorization(run, resolvePolicy({}), record);
  onTestFinished(() => approvals.close());
  const broker = await Broker.create({
    policy: credentialsSchema.parse(credentials),
    identity: { run, tenant: "default", agent: "fixer", ...identity },
    runDirectory,
    record,
    pushes,
    onRevoked,
  });
  onTestFinished(() => broker.close().catch(() => {}));
  const { env } = broker.setup;
  const send = (headers, fields = {}) => broker.attach(request({ headers, ...fields }));
  /** The token that goes upstream for the credential KEY. It throws the refusal, if there is one. */
  const token = async (fields = {}) => {
    const outcome = await send({ authorization: `Bearer ${env.KEY}` }, fields);
    if (outcome.refused) throw new Error(`${outcome.refused}. ${outcome.fix}`);
    return outcome.headers.authorization.slice("Bearer ".length);
  };
  return { broker, approvals, env, events, onRevoked, run, runDirectory, send, token };
}

export const withKey = (fields = {}, identity = {}) =>
  openBroker({ KEY: { from: "env:TEST_KEY", hosts: [HOST], ...fields } }, identity);
