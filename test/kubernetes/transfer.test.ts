/** The workspace's way in and back, against the real helper, with a directory in place of the pod. */
import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { HELPER_PATH } from "../../src/paths.ts";
import { Workspace } from "../../src/state/workspace/index.ts";
import { encodeEntry, encodePiece } from "../../src/state/workspace/transfer/format.ts";
import { Mirror, sendTree } from "../../src/state/workspace/transfer/index.ts";
import { directory } from "../conformance/harness.ts";
import { treeOf } from "../state/workspace/project.ts";

const LIMIT = 1 << 20;
const helper = (input, ...args) => execFileSync(HELPER_PATH, ["pod", ...args], { input, maxBuffer: 8 * LIMIT });

async function transfer(files) {
  const [path, far] = [directory(files), directory()];
  const workspace = await Workspace.create({
    path,
    reveal: [],
    hide: [],
    protect: [],
    directory: join(directory(), "w"),
  });
  await workspace.watch();
  onTestFinished(() => workspace.discard());
  const mirror = new Mirror(workspace.roots[0], LIMIT);
  const sent = await buffer(sendTree(workspace.roots[0]));
  helper(sent, "receive", far);
  await mirror.begin(Readable.from([helper("", "send", far, "0")]));
  const after = (script) => {
    execFileSync("sh", ["-c", `${script}; true`], { cwd: far, stdio: "ignore" });
    return mirror.update(Readable.from([helper(mirror.stamps(), "send", far, `${LIMIT}`)]));
  };
  return { path, far, workspace, mirror, sent, after };
}

test("a hidden secret is never sent, and is no deletion", async () => {
  const { sent, after, workspace } = await transfer({ a: "plain-text", "d/.env": "made-up-secret" });
  expect([sent.includes("plain-text"), sent.includes("made-up-secret")]).toEqual([true, false]);
  await after("true");
  expect(readdirSync(workspace.roots[0].upper)).toEqual([]);
});

test("whatever is done there, over several fetches, applying it gives the same tree here", async () => {
  const name = fc.constantFrom("a", "d", "d/b", "d/e", "d/e/c", "n", "n/b");
  const verbs = [
    "rm -rf $1",
    "mkdir -p $1",
    "rm -rf $1; echo $2 >$1",
    "mv -T $1 $2",
    "rm -rf $1; mkdir $1",
    "chmod +x $1",
    "rm -rf $1; ln -s none $1",
  ];
  const step = fc
    .tuple(name, name, fc.constantFrom(...verbs))
    .map(([one, two, verb]) => `set -- ${one} ${two}; ${verb}`);
  const rounds = fc.array(fc.array(step, { minLength: 1, maxLength: 3 }), { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(rounds, async (scripts) => {
    const { path, far, workspace, after } = await transfer({ a: "1", "d/b": "2", "d/e/c": "3" });
    for (const steps of scripts) await after(steps.join("; "));
    await workspace.apply();
    expect(treeOf(path)).toEqual(treeOf(far));
  });
  await fc.assert(property, { seed: 9, numRuns: 40 });
});

test("a file past the limit is named and left, and the rest comes", async () => {
  const { workspace, after } = await transfer({ a: "1" });
  expect(await after("truncate -s 1T a; echo >b")).toEqual(["a"]);
  expect(await workspace.changes()).toMatchObject([{ path: "b" }]);
});

const entry = (kind, path, ...pieces) => [
  encodeEntry({ kind, path, mode: 0o644 }),
  ...pieces.map((piece) => encodePiece(Buffer.from(piece))),
];
const outside = directory();
test.each([
  ["a path that climbs", entry("file", "../x", "x", ""), /not below/],
  ["an absolute path", entry("file", `${outside}/x`, "x", ""), /not below/],
  ["a path through a link", [...entry("link", "l", outside, ""), ...entry("file", "l/x", "x", "")], /in no directory/],
  ["a directory that turns into a link", [...entry("directory", "l"), ...entry("link", "l", outside, "")], /twice/],
  ["more than the limit", entry("file", "x", ...Array(40).fill("x".repeat(1 << 16)), ""), /limit of 1MiB/],
  ["a stream that is cut", entry("file", "x", "x"), /piece|cut/],
])("%s is refused, and deletes nothing", async (_what, parts, reason) => {
  const { mirror, workspace } = await transfer({ a: "1" });
  await expect(mirror.update(Readable.from([...parts, encodeEntry({ kind: "end" }).subarray(0, 3)]))).rejects.toThrow(
    reason,
  );
  expect(readdirSync(outside)).toEqual([]);
  expect((await workspace.changes()).map(({ path }) => path)).not.toContain("a");
});
