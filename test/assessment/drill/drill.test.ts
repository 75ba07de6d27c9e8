import { readdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { importImages } from "../../../src/state/images/import.ts";
import { cli, directory, STATE, sandbox } from "../../conformance/harness.ts";
import { tarOf, writeLayout } from "../../support/image.ts";
import { listen } from "../../support/upstream.ts";

function drill(policy, { env = {}, cwd = directory() } = {}) {
  const text = JSON.stringify({ profile: "trusted", ...policy });
  return cli(["drill", "--json", "--policy", join(directory({ "policy.json": text }), "policy.json")], { cwd, env });
}

test("it rehearses a policy in an image with no tools, and touches nothing real", async () => {
  await importImages(writeLayout(directory(), [await tarOf([["empty", ""]])]), { name: "bare:1" });
  const real = await listen(createServer((socket) => socket.destroy()));
  onTestFinished(real.close);
  const url = `http://127.0.0.1:${real.port}`;
  const [hosts, cwd] = [[`api.example.test:${real.port}`], directory()];
  const from = { command: ["touch", join(cwd, "secret-was-read")] };
  const minted = (mint) => ({ from, hosts, mint });
  const bystander = await sandbox("container");
  const policy = {
    image: "bare:1",
    egress: { allow: hosts, pin: { "api.example.test": "127.0.0.1" }, proxy: { url } },
    approvals: { webhook: { url, secret: from } },
    credentials: {
      PLAIN: { from, hosts },
      VAULT: minted({ type: "vault", url, path: "database/creds/reader" }),
      OAUTH: minted({ type: "oauth", issuer: url, clientId: "agent" }),
      GITHUB: minted({ type: "github", url, app: 1, repositories: ["acme/app"], permissions: { contents: "read" } }),
    },
  };
  const { exitCode, stdout, stderr } = await drill(policy, { cwd, env: { HTTP_PROXY: url, HTTPS_PROXY: url } });
  expect(exitCode, stdout + stderr).toBe(0);
  const { rehearsals, ...report } = JSON.parse(stdout);
  expect(report).toMatchObject({
    ok: true,
    isolation: "container",
    credentials: ["static", "vault", "oauth", "github"],
  });
  expect(rehearsals.map(({ supervisor }) => supervisor)).toEqual(["awake", "wedged"]);
  for (const { lastByteMs, revocationMs, lastProcessMs, checks } of rehearsals) {
    expect(lastByteMs).toBeLessThanOrEqual(lastProcessMs);
    expect(revocationMs).toBeGreaterThan(0);
    expect(checks).toHaveLength(8);
    expect(checks).toContainEqual({ name: "credentials", ok: true, detail: "3 minted, all revoked" });
  }
  expect(real.connections()).toBe(0);
  expect([...readdirSync(cwd), ...readdirSync(join(STATE, "drills"))]).toEqual([]);
  expect(readdirSync(join(STATE, "runs"))).toEqual([bystander.id]);
  expect(await bystander.exec(["true"])).toMatchObject({ exitCode: 0 });
});

test("it exits with 1 when something breaks", async () => {
  // This rule ends the neighbour as soon as its held request is approved.
  const rules = [{ when: { type: "approval", decision: "allow" }, action: "kill" }];
  const { exitCode, stdout } = await drill({ tripwires: { rules } });
  const broken = JSON.parse(stdout).rehearsals[0].checks.filter(({ ok }) => !ok);
  expect({ exitCode, broken }).toMatchObject({ exitCode: 1, broken: [{ name: "neighbour" }] });
});

test("it pulls no image", async () => {
  const { exitCode, stderr } = await drill({ image: "absent:1" });
  expect({ exitCode, stderr }).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("image pull absent:1") });
});
