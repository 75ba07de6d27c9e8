import { readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { createLocalJWKSet, jwtVerify } from "jose";
import { afterEach, expect, test, vi } from "vitest";
import { publicKeys, rotateKey, signingKey } from "../../../src/credentials/identity/keys.ts";
import { subjectOf } from "../../../src/credentials/identity/token.ts";
import { HOST, withKey } from "../open-broker.ts";

const verify = async (token, options = {}) => jwtVerify(token, createLocalJWKSet(await publicKeys()), options);
const later = (minutes) => vi.setSystemTime(Date.now() + minutes * 60_000);
const keyPath = (name = "") => join(process.env.COFFERDAM_HOME, "identity", name);
afterEach(() => vi.useRealTimers());

test("a token names its run, is for one origin and lasts five minutes", async () => {
  const { token, run, env, broker } = await withKey({ from: "identity" }, { tenant: "acme", task: "fix #12" });
  const { payload } = await verify(await token(), {
    audience: `https://${HOST}`,
    issuer: "spiffe://cofferdam.internal",
  });
  expect(payload).toMatchObject({ tenant: "acme", agent: "fixer", task: "fix #12", run, exp: payload.iat + 300 });
  expect(payload.sub).toBe(`spiffe://cofferdam.internal/tenant/acme/agent/fixer/task/fix_20_2312/run/${run}`);
  await expect(verify(env.KEY)).rejects.toThrow();
  expect(broker.scrubber({ host: HOST, port: 443 }).text(await token())).toMatch(/^\*+$/);
});

test("the issuer and the audience can be set", async () => {
  vi.stubEnv("COFFERDAM_ISSUER", "https://sandboxes.example.test");
  const { token } = await withKey({ from: "identity", audience: "billing" });
  const { payload } = await verify(await token(), { audience: "billing", issuer: "https://sandboxes.example.test" });
  expect(payload.sub).toMatch(/^spiffe:\/\/sandboxes\.example\.test\/tenant\//);
});

test("under a wildcard, made-up hosts cannot pile tokens up", async () => {
  const { token } = await withKey({ from: "identity", hosts: ["*.example.test"] });
  const at = (index) => token({ host: `n${index}.example.test` });
  for (let index = 0; index < 256; index++) await at(index);
  await expect(at(256)).rejects.toThrow("256 identity tokens");
  await expect(at(0)).resolves.toBeDefined();
  later(7);
  await expect(at(256)).resolves.toBeDefined();
});

test("a long run always has a valid token", async () => {
  const { token } = await withKey({ from: "identity" });
  const first = await token();
  expect(await token()).toBe(first);
  later(6);
  await expect(verify(first)).rejects.toThrow("exp");
  await expect(verify(await token())).resolves.toBeDefined();
});

test("after a rotation a live run signs with the new key, and the old is published until its tokens expire", async () => {
  const { token } = await withKey({ from: "identity" });
  const before = await token();
  await rotateKey();
  const [old, current] = [await verify(before), await verify(await token())];
  expect(current.protectedHeader.kid).not.toBe(old.protectedHeader.kid);
  later(7);
  expect((await publicKeys()).keys.map(({ kid }) => kid)).toEqual([current.protectedHeader.kid]);
});

test("a dropped key verifies nothing at once", async () => {
  const before = await (await withKey({ from: "identity" })).token();
  await rotateKey({ dropOld: true });
  await expect(verify(before)).rejects.toThrow("no applicable key");
});

test("runs that start together share one private key, which is never published", async () => {
  const keys = await Promise.all([signingKey(), signingKey(), signingKey()]);
  expect(new Set(keys.map(({ kid }) => kid)).size).toBe(1);
  expect(readdirSync(keyPath())).toEqual(["1.json"]);
  expect(statSync(keyPath("1.json")).mode & 0o777).toBe(0o600);
  expect(JSON.stringify(await publicKeys())).not.toContain(keys[0].d);
});

test("a damaged key stops the run, and the fix that is named works", async () => {
  await signingKey();
  writeFileSync(keyPath("1.json"), "{");
  await expect(withKey({ from: "identity" })).rejects.toThrow("identity rotate --drop-old");
  await rotateKey({ dropOld: true });
  await expect(verify(await (await withKey({ from: "identity" })).token())).resolves.toBeDefined();
});

test("every task has a valid SPIFFE subject of its own", () => {
  const task = fc.array(fc.constantFrom("_", "2", "f", "/", ".", "é", " ", "run"), { minLength: 1, maxLength: 4 });
  const owners = new Map();
  const property = fc.property(task, (pieces) => {
    const subject = subjectOf({ tenant: "t", agent: "a", run: "r", task: pieces.join("") }, "example.test");
    expect(subject).toMatch(/^spiffe:\/\/example\.test\/tenant\/t\/agent\/a\/task\/(?!\.\.?\/)[\w.-]+\/run\/r$/);
    expect(owners.get(subject) ?? pieces.join("")).toBe(pieces.join(""));
    owners.set(subject, pieces.join(""));
  });
  fc.assert(property, { seed: 3, numRuns: 5000 });
});
