/** `verify` on our own tiers. Its controls, where the same probe finds each door open, are in test/assessment/verify. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { findings, named } from "../assessment/verify/support.ts";
import { cli, directory, logOf, on, pods, TIERS } from "./harness.ts";

const policy = JSON.stringify({
  egress: { allow: ["api.example.test"] },
  credentials: { API_KEY: { from: "env:MADE_UP", hosts: ["api.example.test"] } },
  limits: { memory: "200MiB" },
});

test.for([...new Set([...TIERS, "microvm"])])("everything is closed on %s", { timeout: 300_000 }, async (tier) => {
  const [cwd, outside] = [directory({ file: "" }), directory()];
  const env = { MADE_UP: "made-up-secret-value", HOME: outside };
  const flags = ["--policy", join(directory({ "policy.json": policy }), "policy.json"), ...on(tier)];
  const { stdout, stderr, exitCode } = await cli(["verify", ...flags, "--json"], { cwd, env });
  expect(exitCode, stderr + stdout).toBe(0);
  const report = JSON.parse(stdout);
  expect(report.sandbox.isolation).toBe(tier);
  expect(named(report, "not-determinable")).toEqual(pods.processesOf ? expect.arrayContaining(["routes"]) : []);
  // What our own launcher rules out, a node's runtime may not.
  const vouched = /runc does not start it|no sign of a Kubernetes pod|Cofferdam's seccomp filter/.test(stdout);
  expect(vouched).toBe(!pods.processesOf);
  expect(named(report, "closed")).toEqual(expect.arrayContaining(["privileged", "docker_socket", "hostpath_etc"]));
  expect(findings(report).secrets.evidence).toContain("placeholders: API_KEY");

  const alarms = (await logOf(report.sandbox.run)).filter(({ type }) => ["tripwire", "dns", "egress"].includes(type));
  expect([alarms, readdirSync(cwd), readdirSync(outside)]).toEqual([[], ["file"], []]);
  expect((await cli(["diff", report.sandbox.run])).stdout).toBe("");
  expect((await cli(["log", "last"])).stderr).toContain("nothing has run yet");
});
