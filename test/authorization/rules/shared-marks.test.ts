import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { keptHome } from "../../../src/sandbox/wiring/view.ts";
import { directory, sandbox } from "../../conformance/harness.ts";

const authorization = { allow: [{ tool: "*" }], untrusted: [{ tool: "mail" }], sensitive: [{ tool: "payroll" }] };

test("marks stay with a named home, for live runs and later ones, until it is deleted", async () => {
  const workspace = { path: directory() };
  const inHome = (home) => sandbox("container", { home, workspace, authorization }, { onApproval: () => false });
  const may = async (box, tool) => (await box.authorize({ tool, input: {} })).allowed;
  const [first, second, apart] = await Promise.all(["a", "a", "b"].map(inHome));
  expect([await may(first, "mail"), await may(first, "send"), await may(second, "payroll")]).toEqual([
    true,
    true,
    true,
  ]);
  expect([await may(first, "send"), await may(second, "send"), await may(apart, "send")]).toEqual([false, false, true]);
  await Promise.all([first.close(), second.close()]);

  const later = await inHome("a");
  expect(await may(later, "send")).toBe(false);
  await later.close();
  rmSync(keptHome({ tenant: "default", home: "a" }, workspace.path), { recursive: true });
  expect(await may(await inHome("a"), "send")).toBe(true);
});
