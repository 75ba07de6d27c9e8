import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { listRevocations, restoreAgent, revokeAgent } from "../../src/credentials/revocations.ts";
import { openBroker, SECRET, withKey } from "./open-broker.ts";

test("no request outruns a revocation, and other agents go on", async () => {
  const [fixer, other] = [await withKey(), await withKey({}, { agent: "fixer2" })];
  revokeAgent({ agent: "fixer" });
  await expect(fixer.token()).rejects.toThrow("the agent fixer is revoked");
  expect(fixer.onRevoked).toHaveBeenCalledOnce();
  expect(await other.token()).toBe(SECRET);
});

test("an idle run with no credentials is ended too", async () => {
  const { onRevoked } = await openBroker();
  revokeAgent({ agent: "fixer" });
  await vi.waitFor(() => expect(onRevoked).toHaveBeenCalledOnce(), 5000);
});

test("undoing lets new runs start, and leaves ended ones ended", async () => {
  const old = await withKey();
  revokeAgent({ agent: "fixer" });
  await expect(old.token()).rejects.toThrow("revoked");
  await expect(withKey()).rejects.toThrow("cofferdam revoke --agent fixer --undo");
  restoreAgent({ agent: "fixer" });
  expect(await (await withKey()).token()).toBe(SECRET);
  await expect(old.token()).rejects.toThrow("revoked");
});

test("a revocation in one tenant spares the same name in another", async () => {
  revokeAgent({ agent: "fixer", tenant: "acme" });
  await expect(withKey({}, { tenant: "acme" })).rejects.toThrow("--tenant acme --undo");
  expect(await (await withKey({}, { tenant: "other" })).token()).toBe(SECRET);
  expect(() => restoreAgent({ agent: "fixer" })).toThrow("--tenant acme --undo");
  expect(listRevocations()).toMatchObject([{ agent: "fixer", tenant: "acme" }]);
});

test("a name that no agent can have is refused, not taken for done", () => {
  for (const agent of ["", "*", "../fixer", "a,b"]) expect(() => revokeAgent({ agent })).toThrow("no valid name");
  expect(() => revokeAgent({ agent: "fixer", tenant: "" })).toThrow("no valid name");
});

test("no run starts if the revocations cannot be read", async () => {
  writeFileSync(join(process.env.COFFERDAM_HOME, "revoked"), "");
  await expect(withKey()).rejects.toThrow("cannot tell whether the agent is revoked");
});
