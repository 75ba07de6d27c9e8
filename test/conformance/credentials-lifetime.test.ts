import { createLocalJWKSet, jwtVerify } from "jose";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { hostRequest } from "../../src/host-request.ts";
import { startOAuth } from "../support/servers/oauth.ts";
import { textBelow } from "../support/text-below.ts";
import { startUpstream } from "../support/upstream.ts";
import { cli, directory, leftoversOf, logOf, on, processesOf, STATE, sandbox, startCli, TIERS } from "./harness.ts";

const [oauth, api] = [await startOAuth(), await startUpstream()];
process.env.TEST_KEY = oauth.key;
afterAll(() => Promise.all([oauth.close(), api.close()]));

const minted = (mint = {}) => ({
  egress: oauth.egress,
  credentials: { TOKEN: { from: "env:TEST_KEY", hosts: [oauth.authority], mint: { ...oauth.mint, ...mint } } },
});
const CALL = `curl -fsS -H "Authorization: Bearer $TOKEN" ${oauth.url}/api`;

async function isLive(token) {
  const headers = { authorization: `Bearer ${token}` };
  return (await hostRequest(new URL("/api", oauth.mint.issuer), { headers, ca: [oauth.ca] })).status === 200;
}

describe.each(TIERS)("on %s", (tier) => {
  const begin = (script, flags = [], policy = minted()) => {
    const file = `${directory({ "policy.json": JSON.stringify(policy) })}/policy.json`;
    return startCli(["run", ...on(tier), "--policy", file, ...flags, "--", "sh", "-c", script], {
      cwd: directory(),
      input: null,
    });
  };

  /** A run that has used its token, and goes on until its stdin ends. */
  async function liveRun(...flags) {
    const run = begin(`${CALL} && cat`, flags);
    await run.until("read");
    return { ...run, token: oauth.issued.at(-1) };
  }

  test.each([
    ["it ends", 0, ({ child }) => child.stdin.end()],
    ["it is killed", 137, () => cli(["kill", "last"])],
  ])("G5: a run's token is dead once %s", async (_how, exitCode, end) => {
    const run = await liveRun();
    expect(await isLive(run.token)).toBe(true);
    await end(run);
    expect((await run.done).exitCode).toBe(exitCode);
    expect(await isLive(run.token)).toBe(false);
  });

  test("G5: a run's token is dead once its time is up", async () => {
    const before = oauth.issued.length;
    expect((await begin("cat", ["--timeout", "1s"]).done).exitCode).toBe(124);
    expect(await Promise.all(oauth.issued.slice(before).map(isLive))).toEqual([false]);
  });

  test("G5: after the supervisor is killed, the next command revokes the token, which was stored nowhere", async () => {
    const { child, done, token } = await liveRun();
    const [{ run }] = await logOf();
    child.kill("SIGKILL");
    await done;
    await expect.poll(() => processesOf(run), { timeout: 30_000 }).toEqual([]);
    expect(await isLive(token)).toBe(true);
    const state = textBelow(STATE);
    expect(state).toContain('"kind": "sealed"');
    for (const secret of [token, oauth.key]) expect(state).not.toContain(secret);
    await cli(["ps"]);
    expect([await isLive(token), leftoversOf(run)]).toEqual([false, []]);
  });

  test("a long run moves on to a new token, and every one is dead at the end", async () => {
    const before = oauth.issued.length;
    const box = await sandbox(tier, minted({ clientId: "brief" }));
    await expect.poll(() => oauth.issued.length, { timeout: 20_000 }).toBeGreaterThan(before + 2);
    expect(await box.sh(CALL)).toMatchObject({ stdout: "read" });
    const { authorization } = oauth.requests.findLast(({ url }) => url === "/api").headers;
    expect(authorization).not.toContain(oauth.issued[before]);
    await box.close();
    expect(await Promise.all(oauth.issued.slice(before).map(isLive))).not.toContain(true);
  });

  test("revoking an agent ends its live and future runs and no other's, until it is undone", async () => {
    const [agent, spared] = [`fixer-${tier}`, await sandbox(tier, { ...minted(), agent: "reviewer" })];
    const run = await liveRun("--agent", agent);
    expect(await cli(["revoke", "--agent", agent])).toMatchObject({ exitCode: 0 });
    expect(await run.done).toMatchObject({ exitCode: 137, stderr: expect.stringContaining("revoked") });
    expect(await isLive(run.token)).toBe(false);
    expect(await spared.sh(CALL)).toMatchObject({ stdout: "read" });

    const again = () => begin("echo ran", ["--agent", agent], {}).done;
    expect(await again()).toMatchObject({ exitCode: 125, stdout: "", stderr: expect.stringContaining("--undo") });
    expect(JSON.parse((await cli(["revoke", "--json"])).stdout)).toMatchObject([{ agent }]);
    await cli(["revoke", "--agent", agent, "--undo"]);
    expect(await again()).toMatchObject({ exitCode: 0, stdout: "ran\n" });
  });

  test("a service verifies a run's identity with the published keys, before and after a rotation", async () => {
    const credentials = { TOKEN: { from: "identity", hosts: [api.authority] } };
    const box = await sandbox(tier, { egress: api.egress, credentials, tenant: "acme", agent: "fixer", task: "T-42" });
    const call = async () => {
      await box.sh(`curl -fsS -H "Authorization: Bearer $TOKEN" ${api.url}`);
      return api.requests.at(-1).headers.authorization.slice("Bearer ".length);
    };
    const before = await call();
    await cli(["identity", "rotate"]);
    const after = await call();
    const keys = createLocalJWKSet(JSON.parse((await cli(["identity", "jwks"])).stdout));
    const subject = `spiffe://cofferdam.internal/tenant/acme/agent/fixer/task/T-42/run/${box.id}`;
    const [old, current] = await Promise.all(
      [before, after].map((token) => jwtVerify(token, keys, { audience: api.url, subject })),
    );
    expect(current.protectedHeader.kid).not.toBe(old.protectedHeader.kid);
    await expect(jwtVerify((await box.sh('printf %s "$TOKEN"')).stdout, keys)).rejects.toThrow();
  });
});

test("G5: a command does not wait for a provider that stalls, and the token is revoked once that answers", async () => {
  const file = `${directory({ "policy.json": JSON.stringify(minted()) })}/policy.json`;
  const script = ["sh", "-c", `${CALL} && cat`];
  const run = startCli(["run", ...on("container"), "--policy", file, "--", ...script], {
    cwd: directory(),
    input: null,
  });
  await run.until("read");
  const token = oauth.issued.at(-1);
  const [serve] = oauth.server.listeners("request");
  const stalled = [];
  const answer = () => {
    oauth.server.removeAllListeners("request").on("request", serve);
    for (const call of stalled.splice(0)) serve(...call);
  };
  onTestFinished(answer);
  oauth.server.removeAllListeners("request").on("request", (...call) => stalled.push(call));
  run.child.kill("SIGKILL");
  await run.done;
  expect(await cli(["ps"])).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("in the background") });
  answer();
  await expect.poll(() => isLive(token), { timeout: 30_000 }).toBe(false);
});

test("undoing one of two revocations says that the other is left", async () => {
  const revoke = async (...flags) => (await cli(["revoke", "--agent", "twice", ...flags])).stdout;
  await Promise.all([revoke(), revoke("--tenant", "acme")]);
  expect(await revoke("--tenant", "acme", "--undo")).toContain("twice is still revoked");
  expect(await revoke("--undo")).toContain("may run again");
});
