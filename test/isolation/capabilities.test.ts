import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { BACKENDS } from "../../src/isolation/index.ts";

test("the manual's table of tiers says what the backends declare", () => {
  const manual = readFileSync(new URL("../../docs/isolation.md", import.meta.url), "utf8");
  const rows = /^\| Tier .*\n.*\n((?:\|.*\n)+)/m.exec(manual)[1].trim().split("\n");
  const documented = rows.map((row) => {
    const [, tier, kernel, programs, images, snapshots, logs] = row.split("|").map((cell) => cell.trim());
    const capabilities = {
      sharesKernel: kernel === "yes",
      programs,
      images: images === "yes",
      snapshots,
      logs: logs.replace(" (the guest's word)", "").split(", "),
      witness: logs.includes("the guest's word") ? "guest" : undefined,
    };
    return [tier.replaceAll("`", ""), capabilities];
  });
  expect(documented).toEqual(Object.values(BACKENDS).map(({ tier, capabilities }) => [tier, capabilities]));
});
