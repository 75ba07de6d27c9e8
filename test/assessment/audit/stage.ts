/** Fixtures say what should be found on a line by ending it with `⟵ RULE…`, which is cut off before they are written. */
import { spawnSync } from "node:child_process";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { audit } from "../../../src/assessment/audit/index.ts";
import { directoryWith } from "../../support/servers/program.ts";

export const CLI = fileURLToPath(new URL("../../../dist/cofferdam.cjs", import.meta.url));

/** What nearly every fixture has, and only the tests of those rules look at. */
export const USUAL = ["open-egress", "no-limits", "root-user", "service-account-token"];

/** A fixture's text, where `§` is a dollar sign and `´` a backtick. */
export const text = (strings) => strings.raw[0].replace(/^\n/, "").replaceAll("§", "$").replaceAll("´", "`");

export function project(files) {
  return directoryWith(
    Object.fromEntries(
      Object.entries(files).map(([path, content]) => [
        path,
        typeof content === "string" ? content.replace(/ ⟵.*/g, "") : content,
      ]),
    ),
  );
}

export async function audited(files, { paths = ["."], ...options } = {}) {
  const root = project(files);
  const report = await audit(
    paths.map((path) => join(root, path)),
    options,
  );
  const statuses = Object.fromEntries(report.files.map(({ path, status }) => [relative(root, path), status]));
  return { ...report, root, statuses };
}

export async function expectMarked(files, { also = [], ...options } = {}) {
  const report = await audited(files, options);
  const marked = Object.entries(files).flatMap(([path, content]) =>
    content
      .split("\n")
      .flatMap((line, index) => (line.split(" ⟵ ")[1]?.split(" ") ?? []).map((rule) => `${path}:${index + 1} ${rule}`)),
  );
  const found = report.findings
    .filter(({ rule }) => !USUAL.includes(rule) || also.includes(rule))
    .map(({ file, line, rule }) => `${relative(report.root, file)}:${line} ${rule}`);
  expect(report.files.filter(({ status }) => status === "unreadable")).toEqual([]);
  expect([...new Set(found)].sort()).toEqual(marked.sort());
  return report;
}

/** With no PATH, so that nothing can find the machine's own `docker` or `kubectl`. */
export function cli(args, { cwd = "/", env = {}, input = "" } = {}) {
  const options = {
    cwd,
    input,
    env: { PATH: "/nonexistent", ...env },
    encoding: "utf8",
    timeout: 50_000,
    maxBuffer: 1 << 28,
  };
  const { status, stdout, stderr } = spawnSync(process.execPath, [CLI, "audit", ...args], options);
  return { code: status, stdout, stderr };
}

export const pod = (spec, metadata = "name: p") =>
  `apiVersion: v1\nkind: Pod\nmetadata: { ${metadata} }\nspec:\n${spec}\n`;
export const PRIVILEGED = pod(
  "  containers: [{ name: c, image: i, securityContext: { privileged: true } }] ⟵ privileged",
);
