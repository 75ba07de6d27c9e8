/** Kubernetes' own Pod Security fixtures, and files of public projects with model-labelled findings. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeEach, expect, test } from "vitest";
import { audit, exitCodeOf } from "../../../src/assessment/audit/index.ts";

const DATA = fileURLToPath(new URL("../../../../shared/data", import.meta.url));
const LABELLED = ["privileged", "runtime-socket", "host-path", "host-namespace", "added-capability", "unconfined"];

beforeEach(({ skip }) =>
  skip(!existsSync(DATA) && !process.env.COFFERDAM_TEST_ALL, "needs the public fixtures in ../shared/data"),
);

test("all 148 Pod Security fixtures get the right verdict, for the right reason", async () => {
  let count = 0;
  for (const [pss, verdict] of ["baseline", "restricted"].flatMap((level) => [
    [level, "pass"],
    [level, "fail"],
  ])) {
    const directory = join(DATA, "pod-security", pss, "v1.37", verdict);
    for (const name of readdirSync(directory)) {
      const report = await audit([join(directory, name)], { pss });
      expect(exitCodeOf(report, "high"), `${pss} ${name}`).toBe(verdict === "pass" ? 0 : 1);
      // At the restricted level, a stricter check stands in for each of these.
      const stem = (check) =>
        check
          .toLowerCase()
          .replace(/^pss\/|(_[a-z]+)?\d*(\.yaml)?$/g, "")
          .replace(/^(hostpath|restricted)volumes/, "volumes");
      if (verdict === "fail") expect(report.findings.map(({ rule }) => stem(rule))).toContain(stem(name));
      count++;
    }
  }
  expect(count).toBe(148);
});

test("the real configurations match their labels", async () => {
  const [, ...rows] = readFileSync(join(DATA, "real-configs/SOURCES.tsv"), "utf8")
    .trim()
    .split("\n")
    .map((row) => row.split("\t"));
  expect(rows).toHaveLength(16);
  for (const [folder, , , , , labels, , arguable] of rows) {
    const report = await audit([join(DATA, "real-configs", folder)]);
    const found = LABELLED.filter(
      (rule) => !arguable.includes(rule) && report.findings.some((finding) => finding.rule === rule),
    );
    expect(found, folder).toEqual(LABELLED.filter((rule) => labels.includes(rule)));
    expect(report.workloads.length, folder).toBeGreaterThan(0);
    expect(exitCodeOf(report, "high"), folder).not.toBe(2);
  }
});
