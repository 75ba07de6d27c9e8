import { lstatSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { decodeJwt, UnsecuredJWT } from "jose";
import { afterAll, afterEach, expect, test, vi } from "vitest";
import { CLIENT_SECRET, startLoginProvider } from "../../support/login-provider.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { textBelow } from "../../support/text-below.ts";
import { HOST, openBroker, withKey } from "../open-broker.ts";

const OTHER_SECRET = "another-secret-in-the-same-file";
const provider = await startLoginProvider();
afterAll(() => provider.close());
afterEach(() => vi.useRealTimers());

const later = (minutes) => vi.setSystemTime(Date.now() + minutes * 60_000);
const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));
const saved = (json) => join(directoryWith({ "login.json": JSON.stringify(json) }), "login.json");
const loginAt = (path, settings = {}) => ({
  from: `file:${path}`,
  hosts: [HOST],
  login: { format: "oauth", path: "~/login.json", ...provider.settings, ...settings },
});
const freshLogin = async (client?) => saved({ ...(await provider.logIn(client)), expires_at: Date.now() / 1000 + 600 });
const inside = ({ broker }) => JSON.parse(Object.values(broker.setup.files)[0]);

/** The workload's own call to a token endpoint. */
async function post({ send }, fields, address = provider.settings.tokenUrl) {
  const { hostname: host, port, pathname: path } = new URL(address);
  const { answer } = await send({}, { host, port: Number(port || 443), path, method: "POST" });
  const text =
    typeof fields === "string" ? fields : String(new URLSearchParams({ grant_type: "refresh_token", ...fields }));
  const { status, body } = await answer(text);
  return { status, ...JSON.parse(body) };
}

function expectNoToken(...seen) {
  const text = JSON.stringify(seen) + textBelow(process.env.COFFERDAM_HOME);
  for (const secret of [...provider.issued, OTHER_SECRET]) expect(text).not.toContain(secret);
}

test("a good token is used as it is, and refreshed before it expires", async () => {
  const path = await freshLogin();
  const [before, run] = [readJson(path), await withKey(loginAt(path))];
  expect(await run.token()).toBe(before.access_token);
  later(9.5);
  const token = await run.token();
  expect(token).not.toBe(before.access_token);
  expect(await provider.accepts(token)).toBe(true);
  const after = readJson(path);
  expect(after.access_token).toBe(token);
  expect(after.refresh_token).not.toBe(before.refresh_token);
  expect(statSync(path).mode & 0o777).toBe(0o600);
  expect(run.broker.scrubber({ host: HOST, port: 443 }).text(token + after.refresh_token + after.id_token)).toMatch(
    /^\*+$/,
  );
  expectNoToken(run.broker.setup, run.events);
});

test("an expiry in milliseconds is read and saved as one", async () => {
  const path = saved({ ...(await provider.logIn()), expires_at: Date.now() - 1 });
  const [before, { token }] = [readJson(path), await withKey(loginAt(path))];
  expect(await token()).not.toBe(before.access_token);
  expect(readJson(path).expires_at).toBeGreaterThan(Date.now());
});

test("runs that share a login spend its refresh token once", async () => {
  const path = await freshLogin();
  const runs = await Promise.all([1, 2, 3, 4].map(() => withKey(loginAt(path))));
  const before = provider.refreshes();
  later(11);
  const tokens = await Promise.all(runs.flatMap((run) => [run.token(), run.token()]));
  expect([new Set(tokens).size, provider.refreshes() - before]).toEqual([1, 1]);
  expect(await provider.accepts(tokens[0])).toBe(true);
});

test("a token that is turned down early is replaced when the workload refreshes, but not at its every call", async () => {
  const run = await withKey(loginAt(await freshLogin()));
  const { refresh_token, access_token } = inside(run);
  await provider.revoke(await run.token());
  const before = provider.refreshes();
  for (let round = 0; round < 3; round++) {
    expect(await post(run, { refresh_token })).toMatchObject({ status: 200, access_token, refresh_token });
    expect(await provider.accepts(await run.token())).toBe(true);
  }
  expect(provider.refreshes() - before).toBe(1);
});

test("no other grant or token gets through the token endpoint", async () => {
  const run = await withKey(loginAt(await freshLogin()));
  const { refresh_token } = inside(run);
  const before = provider.refreshes();
  for (const fields of [await provider.logIn(), { grant_type: "authorization_code", refresh_token }, "null", ""]) {
    expect(await post(run, fields)).toMatchObject({ status: 400, error: "invalid_grant" });
  }
  expect(provider.refreshes()).toBe(before);
  expect(run.events.map(({ decision }) => decision)).toEqual(Array(4).fill("deny"));
});

test("two logins can share a token endpoint", async () => {
  const run = await openBroker({
    A: loginAt(await freshLogin()),
    B: loginAt(await freshLogin(), { path: "~/b.json" }),
  });
  expect((await post(run, JSON.parse(run.broker.setup.files["~/b.json"]))).access_token).toBe(run.env.B);
});

test("a new login or a logout outside counts at once", async () => {
  const path = await freshLogin();
  const { token } = await withKey(loginAt(path));
  writeFileSync(path, `\uFEFF${readFileSync(await freshLogin())}\r\n`);
  expect(await token()).toBe(provider.issued.at(-2));
  rmSync(path);
  await expect(token()).rejects.toThrow("no such file");
});

test("a refresh is saved in a file that cannot be replaced", async () => {
  // No draft's name fits beside this one.
  const name = "n".repeat(250);
  const path = join(directoryWith({ [name]: JSON.stringify(await provider.logIn()) }), name);
  const { token } = await withKey(loginAt(path));
  expect(await token()).toBe(readJson(path).access_token);
});

test("a confidential client's login, behind a link, stays a link", async () => {
  vi.stubEnv("TEST_KEY", CLIENT_SECRET);
  const [target, link] = [saved(await provider.logIn("confidential")), join(directoryWith(), "link")];
  symlinkSync(target, link);
  await expect(withKey(loginAt(link, { clientId: "confidential" }))).rejects.toThrow("invalid_client");
  const { token } = await withKey(loginAt(link, { clientId: "confidential", clientSecret: "env:TEST_KEY" }));
  expect([await token(), lstatSync(link).isSymbolicLink()]).toEqual([readJson(target).access_token, true]);
});

test.each([
  [`{"access_token": "${OTHER_SECRET}`, "is not JSON"],
  ["{}", "holds no login"],
  [JSON.stringify({ access_token: OTHER_SECRET, expires_at: 1 }), "has expired"],
  [JSON.stringify({ access_token: "expired", refresh_token: OTHER_SECRET }), "invalid_grant"],
])("%s stops the run, and is left as it is", async (text, cause) => {
  const path = join(directoryWith({ login: text }), "login");
  const { message } = await withKey(loginAt(path)).catch((error) => error);
  expect(message).toMatch(new RegExp(`${cause}.*\n.*og in`));
  expectNoToken(message);
  expect(readFileSync(path, "utf8")).toBe(text);
});

test("Claude Code's file keeps its other fields outside, and has none of their secrets inside", async () => {
  const { access_token: accessToken, refresh_token: refreshToken } = await provider.logIn();
  const plan = { scopes: ["user:inference"], subscriptionType: "max" };
  const mcpOAuth = { server: { accessToken: OTHER_SECRET } };
  const path = saved({ claudeAiOauth: { accessToken, refreshToken, expiresAt: 1, ...plan }, mcpOAuth });
  const asJson = provider.jsonRequests();
  const run = await withKey(loginAt(path, { format: "claude-code", path: undefined }));
  expect(provider.jsonRequests()).toBe(asJson + 1);
  expect(readJson(path)).toMatchObject({ claudeAiOauth: { accessToken: await run.token(), ...plan }, mcpOAuth });
  const { claudeAiOauth } = JSON.parse(run.broker.setup.files["~/.claude/.credentials.json"]);
  expect(claudeAiOauth).toMatchObject({ accessToken: run.env.KEY, ...plan });
  const body = JSON.stringify({ grant_type: "refresh_token", refresh_token: claudeAiOauth.refreshToken });
  expect(await post(run, body, "https://platform.claude.com/v1/oauth/token")).toMatchObject({
    access_token: run.env.KEY,
  });
  expectNoToken(run.broker.setup);
});

test("Codex finds its account in stand-ins for its JWTs", async () => {
  const account = { "https://api.openai.com/auth": { chatgpt_account_id: "account-1", chatgpt_plan_type: "pro" } };
  const jwt = `${new UnsecuredJWT({ ...account, private: OTHER_SECRET }).setExpirationTime("5m").encode()}c2ln`;
  const tokens = { ...(await provider.logIn()), access_token: jwt, id_token: jwt, account_id: "account-1" };
  const path = saved({ OPENAI_API_KEY: OTHER_SECRET, tokens });
  const run = await withKey(loginAt(path, { format: "codex", path: undefined }));
  expect(await run.token()).toBe(jwt);
  const file = JSON.parse(run.broker.setup.files["~/.codex/auth.json"]);
  expect(file).toMatchObject({ OPENAI_API_KEY: null, tokens: { account_id: "account-1", access_token: run.env.KEY } });
  expect(decodeJwt(file.tokens.id_token)).toEqual({ ...account, iss: "cofferdam", exp: expect.any(Number) });
  later(6);
  const token = await run.token();
  expect(await provider.accepts(token)).toBe(true);
  expect(readJson(path)).toMatchObject({ OPENAI_API_KEY: OTHER_SECRET, tokens: { access_token: token } });
  // This provider's new token is no JWT, so that the file no longer says when it expires.
  expect(await run.token()).toBe(token);
});

test("Gemini's own refresh lends the gateway the client secret that it carries", async () => {
  const path = saved({ ...(await provider.logIn("by-form")), expiry_date: 1, token_type: "Bearer" });
  const run = await withKey(loginAt(path, { format: "gemini", path: undefined, clientId: "by-form" }));
  const { refresh_token, expiry_date } = JSON.parse(run.broker.setup.files["~/.gemini/oauth_creds.json"]);
  expect(expiry_date).toBeLessThan(Date.now());
  expect(await post(run, { refresh_token, client_secret: CLIENT_SECRET })).toMatchObject({ access_token: run.env.KEY });
  later(11);
  expect(await provider.accepts(await run.token())).toBe(true);
  expect(readJson(path).expiry_date).toBeGreaterThan(Date.now());
});
