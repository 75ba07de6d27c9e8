import { cpSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { reclaimCredentials } from "../../src/credentials/index.ts";
import { revokeAgent } from "../../src/credentials/revocations.ts";
import { hostRequest } from "../../src/host-request.ts";
import { startOAuth } from "../support/servers/oauth.ts";
import { textBelow } from "../support/text-below.ts";
import { HOST, openBroker, withKey } from "./open-broker.ts";

let oauth: Awaited<ReturnType<typeof startOAuth>>;
beforeEach(async () => {
  oauth = await startOAuth();
  vi.stubEnv("TEST_KEY", oauth.key);
  return () => oauth.close();
});
afterEach(() => vi.useRealTimers());

async function isLive(token) {
  const headers = { authorization: `Bearer ${token}` };
  return (await hostRequest(new URL("/api", oauth.mint.issuer), { headers, ca: [oauth.ca] })).status === 200;
}

/** The run's directory as a crash at this moment would leave it. */
function snapshot(runDirectory) {
  cpSync(runDirectory, `${runDirectory}-crashed`, { recursive: true });
  return `${runDirectory}-crashed`;
}

const records = (runDirectory) => readdirSync(join(runDirectory, "leases"));
const actions = (events) => events.flatMap(({ action }) => action ?? []);

test("each run has a token of its own, dead once it closes, and no secret is stored or logged", async () => {
  const [one, other] = [await withKey({ mint: oauth.mint }), await withKey({ mint: oauth.mint })];
  const tokens = [await one.token(), await other.token()];
  expect(records(one.runDirectory)).toHaveLength(1);
  const written = textBelow(process.env.COFFERDAM_HOME) + JSON.stringify([one.events, one.broker.setup]);
  for (const secret of [...tokens, oauth.key]) expect(written).not.toContain(secret);
  await one.broker.close();
  expect(await Promise.all(tokens.map(isLive))).toEqual([false, true]);
  expect(actions(one.events)).toEqual(["mint", "revoke"]);
  expect(records(one.runDirectory)).toEqual([]);
  await other.broker.close();
});

test("a long run gets a new token before the old one expires, and both are scrubbed", async () => {
  const { token, broker, events } = await withKey({ mint: { ...oauth.mint, clientId: "brief" } });
  const first = await token();
  await vi.waitFor(() => expect(actions(events).length).toBeGreaterThan(1), 10_000);
  const second = await token();
  expect(second).not.toBe(first);
  expect(broker.scrubber({ host: HOST, port: 443 }).text(first + second)).toMatch(/^\*+$/);
  await broker.close();
  expect(await isLive(second)).toBe(false);
});

test("after the machine has slept, requests share one new token, and the expired one is let go", async () => {
  const { token, runDirectory, broker } = await withKey({ mint: oauth.mint });
  vi.setSystemTime(Date.now() + 3_600_000);
  const tokens = await Promise.all([token(), token(), token()]);
  expect(oauth.issued).toHaveLength(2);
  expect(new Set(tokens)).toEqual(new Set([oauth.issued[1]]));
  await vi.waitFor(() => expect(records(runDirectory)).toHaveLength(1), 10_000);
  await broker.close();
});

test("when no new token can be had, the request is refused and the key is not used in its place", async () => {
  const { token } = await withKey({ mint: oauth.mint });
  oauth.server.close();
  vi.setSystemTime(Date.now() + 3_600_000);
  await expect(token()).rejects.toThrow("KEY is not available: cannot reach the OAuth server");
});

test("a credential that fails stops the run, and what was minted before it is revoked", async () => {
  const KEY = { from: "env:TEST_KEY", hosts: [HOST], mint: oauth.mint };
  const opening = openBroker({ KEY, SECOND: { ...KEY, mint: { ...oauth.mint, clientId: "unknown" } } });
  await expect(opening).rejects.toThrow(/the credential SECOND: .*invalid_client/);
  expect(await Promise.all(oauth.issued.map(isLive))).toEqual([false]);
});

test("revoking the agent revokes its token", async () => {
  const token = await (await withKey({ mint: oauth.mint })).token();
  revokeAgent({ agent: "fixer" });
  await vi.waitFor(async () => expect(await isLive(token)).toBe(false), 10_000);
});

test("a crashed run's token is revoked later, and its record stays until then", async () => {
  const run = await withKey({ mint: oauth.mint });
  const [token, crashed] = [await run.token(), snapshot(run.runDirectory)];
  vi.stubEnv("TEST_KEY", undefined);
  await expect(reclaimCredentials(crashed)).rejects.toThrow(/not revoked yet\n.*\$TEST_KEY is not set/);
  expect([await isLive(token), records(crashed).length]).toEqual([true, 1]);
  vi.stubEnv("TEST_KEY", oauth.key);
  await reclaimCredentials(crashed);
  expect([await isLive(token), existsSync(join(crashed, "leases"))]).toEqual([false, false]);
  await run.broker.close();
});

test("closing fails while the provider is away, and the record lasts as long as the token", async () => {
  const { broker, runDirectory, events } = await withKey({ mint: oauth.mint });
  oauth.server.close();
  await expect(broker.close()).rejects.toThrow("the token of KEY is not revoked yet");
  expect(actions(events)).toEqual(["mint", "revoke-failed"]);
  await expect(reclaimCredentials(runDirectory)).rejects.toThrow("cannot reach");
  vi.setSystemTime(Date.now() + 3_600_000);
  await reclaimCredentials(runDirectory);
  expect(existsSync(join(runDirectory, "leases"))).toBe(false);
});
