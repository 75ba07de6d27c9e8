import { execFileSync } from "node:child_process";
import { symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { audit, exitCodeOf } from "../../../src/assessment/audit/index.ts";
import { PROJECTS } from "./compose-cases.ts";
import { audited, expectMarked, PRIVILEGED, pod, project } from "./stage.ts";

const times = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join("\n");
const POD = "apiVersion: v1\nkind: Pod\n";
const SAVED = PRIVILEGED.replace(/ ⟵.*/, "");

test.each(
  [
    ["a.yaml", `${POD}spec: [`, /not valid YAML/],
    ["a.yaml", `${POD}spec:\n\tcontainers: []`, /not valid YAML/],
    ["a.yaml", `${POD}spec: { containers: { name: c } }`, /a list/],
    ["a.yaml", `${POD}spec: { contaners: [] }`, /no containers/],
    ["a.yaml", "apiVersion: v1\nspec: { containers: [] }", /no kind/],
    ["a.yaml", `${POD}spec:\n  # x\u2028  hostPID: true\n  containers: [{}]`, /line break/],
    ["a.json", '{ "HostConfig": { "Privileged": true ', /not valid JSON/],
    ["a.sh", "docker run --name 'a i", /not valid shell/],
    ["compose.yaml", "", /no "services"/],
    ["compose.yaml", "servces: {}", /no "services"/],
    ["devcontainer.json", "{ image: 1 }", /not valid JSON/],
    ["templates/a.yaml", `${POD}spec:\n  {{- if .Values.x }}\n  hostPID: true\n  {{- end }}`, /template/],
    ["templates/a.yaml", pod("  containers: [{ securityContext: {{ .Values.x }} }]"), /template/],
    ["templates/a.yaml", '{{ include "common.deployment" . }}\n', /template/],
    [
      "bomb.yaml",
      `${POD}a0: &a0 [x, x]\n${times(40, (n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]`)}`,
      /500000 values/,
    ],
    [
      "bomb.yaml",
      `${POD}a0: &a0 {x: 1}\n${times(40, (n) => `a${n + 1}: &a${n + 1} { <<: [*a${n}, *a${n}] }`)}`,
      /500000 values/,
    ],
    ["loop.yaml", `${POD}spec: &a { x: *a }`, /alias/],
    ["deep.yaml", `${POD}spec: ${"[".repeat(100_000)}`, /100 deep/],
    ["deep.yaml", `${POD}spec:\n${"- ".repeat(100_000)}x`, /100 deep/],
    ["deep.yaml", `${POD}a0: &a0 []\n${times(200, (n) => `a${n + 1}: &a${n + 1} [*a${n}]`)}`, /100 deep/],
    ["deep.json", `{ "ociVersion": ${"[".repeat(100_000)}`, /100 deep/],
    ["deep.sh", `docker run ${"$(".repeat(10_000)}`, /shell|deep/],
    ["bomb.sh", `A=xx\n${times(60, () => "A=$A$A")}\ndocker run $A`, /500000 values/],
    ["bomb.sh", `A=(x)\n${times(60, () => 'A=("$' + '{A[@]}" "$' + '{A[@]}")')}\ndocker run i`, /500000 values/],
    ["compose.yaml", `services: { a: { image: "${"${A:-".repeat(100_000)}" } }`, /100 deep/],
    [
      "compose.yaml",
      `services:\n  s0: { image: i, dns: [a] }\n${times(60, (n) => `  s${n + 1}: { extends: s${n}, dns: [${"a,".repeat(600)}] }`)}`,
      /500000 values/,
    ],
  ].map(([name, content, reason]) => ({ name, content, reason })),
)("$name is refused with $reason, and its neighbour is still audited", async ({ name, content, reason }) => {
  const report = await audited({ [name]: content, "z.yaml": PRIVILEGED });
  expect(report.files.find(({ path }) => path.endsWith(name))).toMatchObject({
    status: "unreadable",
    reason: expect.stringMatching(reason),
  });
  expect(report.findings.map(({ rule }) => rule)).toContain("privileged");
  expect(exitCodeOf(report, "high")).toBe(2);
});

test("includes that double at each step are refused", async () => {
  const files = Object.fromEntries(
    Array.from({ length: 40 }, (_, n) => [`c${n}.yaml`, `include: [c${n + 1}.yaml, c${n + 1}.yaml]`]),
  );
  const report = await audited(
    { ...files, "c40.yaml": "services: {}", "compose.yaml": "include: [c0.yaml]" },
    { paths: ["compose.yaml"] },
  );
  expect(report.files.map(({ reason }) => reason).join()).toMatch(/more than 256 files/);
});

test("a huge file is refused unread, unless it is plainly someone else's JSON", async () => {
  const root = project({ "a.yaml": "# padding", "data.json": "[1," });
  for (const name of ["a.yaml", "data.json"]) truncateSync(join(root, name), 2 ** 33);
  expect((await audit([root])).files).toMatchObject([{ status: "unreadable", reason: expect.stringMatching(/8MiB/) }]);
});

test.each([
  ["a BOM and CRLF", Buffer.from(`\ufeff${SAVED.replaceAll("\n", "\r\n")}`)],
  ["lone CRs", Buffer.from(SAVED.replaceAll("\n", "\r"))],
  ["UTF-16", Buffer.from(`\ufeff${SAVED}`, "utf16le")],
  ["a Latin-1 comment", Buffer.from(`${SAVED}# é`, "latin1")],
])("a file with %s reads the same", async (_, bytes) => {
  expect((await audited({ "POD.YML": bytes })).findings.find(({ rule }) => rule === "privileged").line).toBe(5);
});

test("a walk is quiet about what is none of its business, and a named file must be understood", async () => {
  const files = {
    "mkdocs.yml": "nav: !!python/name:x\nbroken: [",
    "tsconfig.json": '{ "include": ["src"], }',
    "fixtures/broken.json": "{",
    "chart/values.yaml": "image: { tag: 1 }\nsecurityContext: {}\nservices: { web: { port: 80 } }",
    "chart/templates/service.yaml": "apiVersion: v1\nkind: Service\nmetadata:\n  name: {{ .Release.Name }}\n",
    ".github/ISSUE_TEMPLATE/bug.yml": "kind: bug",
    ".travis.yml": "services: [docker]\nscript: npm run test",
    "notes.txt": "docker run --privileged i",
    "README.md": "It's easy to run in Docker.",
    "logo.png": "\0",
    "node_modules/a/pod.yaml": SAVED,
    "vendor/pod.yaml": SAVED,
  };
  expect((await expectMarked(files, { exclude: ["vendor/"] })).files).toEqual([]);
  const { statuses } = await audited(files, { paths: ["tsconfig.json", "logo.png", "gone.yaml", "README.md"] });
  expect(statuses).toEqual({
    "tsconfig.json": "unreadable",
    "logo.png": "unreadable",
    "gone.yaml": "unreadable",
    "README.md": "read",
  });
});

test("links and pipes neither lead a walk out nor hang it", async () => {
  const outside = project({ "pod.yaml": SAVED, "a.env": "API_KEY=made-up-12" });
  const root = project({
    "app/compose.yaml": "services: { a: { image: i, env_file: [a.env, b.env] } }",
    "kept.txt": SAVED,
  });
  const links = {
    out: outside,
    loop: ".",
    "out.yaml": join(outside, "pod.yaml"),
    "compose.yaml": join(outside, "pod.yaml"),
    "app/a.env": join(outside, "a.env"),
    "self.yaml": "self.yaml",
    "in.yaml": "kept.txt",
  };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(root, name));
  execFileSync("mkfifo", ["pipe.yaml", "app/b.env", "script"], { cwd: root });
  const { files, findings } = await audit([root]);
  expect(Object.fromEntries(files.map(({ path, status }) => [path.slice(root.length + 1), status]))).toEqual({
    "compose.yaml": "unreadable",
    out: "skipped",
    "out.yaml": "skipped",
    "pipe.yaml": "skipped",
    "self.yaml": "skipped",
    "in.yaml": "read",
    "app/compose.yaml": "partial",
  });
  expect(findings.filter(({ severity }) => severity === "high" || severity === "critical")).toMatchObject([
    { file: join(root, "in.yaml") },
  ]);
  expect((await audit([join(root, "pipe.yaml")])).files).toMatchObject([{ status: "unreadable" }]);
});

test("no damage to a file makes the audit throw", () => {
  const samples = [
    ...Object.values(PROJECTS).flatMap(Object.entries),
    ["a.yaml", SAVED],
    ["a.sh", 'A=(-v "$HOME:/h")\nif x; then docker run "$A" --mount type=bind,src=/ i; fi'],
    ["a.md", "```sh\n$ docker run -e A=<b> \\\n --pid host i\n```"],
    [".mcp.json", '{ "mcpServers": { "a": { "command": "docker", "args": ["run", "i"], "env": { "A": "b" } } } }'],
  ];
  const damage = fc.tuple(
    fc.nat(),
    fc.nat(6),
    fc.constantFrom(..."{}[]:,-*&!|>'\"$#\n\t\\\0 ", "", "__proto__", "constructor"),
  );
  return fc.assert(
    fc.asyncProperty(fc.constantFrom(...samples), fc.array(damage, { maxLength: 3 }), async ([name, whole], edits) => {
      const content = edits.reduce(
        (text, [at, cut, put]) => text.slice(0, at % text.length) + put + text.slice((at % text.length) + cut),
        whole,
      );
      expect((await audited({ [name]: content }, { paths: [name] })).statuses).toHaveProperty([name]);
    }),
    { seed: 7, numRuns: 400 },
  );
});
