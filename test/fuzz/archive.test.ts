/** What libFuzzer found in a snapshot's archive, against the real helper. native/snapshot/archive.c has the format. */
import { constants, mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { numbers } from "../../src/isolation/frames.ts";
import { unpack } from "../../src/state/snapshots/archive.ts";
import { directoryWith } from "../support/servers/program.ts";

const { S_IFREG, S_IFDIR, S_IFLNK, S_IFBLK } = constants;
const text = (value) => Buffer.concat([numbers(value.length), Buffer.from(value)]);
const END = text("");
const entry = (name, type, ...rest) =>
  Buffer.concat([text(name), numbers(type | 0o700, process.getuid(), process.getgid(), 0, 0, 0, 0, 0), ...rest]);
const hardLink = (path) => entry("link", S_IFREG, text(path));
const fileWith = (...attributes) => entry("file", S_IFREG, END, END, ...attributes.map(text), END);

async function unpacked(entriesFor) {
  const outside = directoryWith({ canary: "alive" });
  const root = join(outside, "root");
  mkdirSync(root);
  const archive = join(directoryWith({ archive: Buffer.concat([...entriesFor(outside), END]) }), "archive");
  const failure = await unpack(archive, root).then(() => undefined, String);
  return { root, failure, links: statSync(join(outside, "canary")).nlink };
}

test("a hard link to an earlier file is made", async () => {
  const { root, failure } = await unpacked(() => [entry("a", S_IFDIR, END, fileWith(), END, END), hardLink("a/file")]);
  expect([failure, statSync(join(root, "link")).ino]).toEqual([undefined, statSync(join(root, "a/file")).ino]);
});

test.for([
  ["a hard link that climbs", () => [hardLink("../canary")]],
  ["a hard link by an absolute path", (outside) => [hardLink(join(outside, "canary"))]],
  ["a hard link through a symbolic one", () => [entry("up", S_IFLNK, END, text("..")), hardLink("up/canary")]],
  ["a block device", () => [entry("disk", S_IFBLK, END)]],
  ["a security label", () => [fileWith("security.cofferdam", "1")]],
])("%s is refused", async ([, entriesFor]) => {
  expect(await unpacked(entriesFor)).toMatchObject({ failure: expect.stringContaining("is damaged"), links: 1 });
});
