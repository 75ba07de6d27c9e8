import { execFileSync } from "node:child_process";
import { lstatSync, mkdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { LIMITS } from "../../../src/state/images/limits.ts";
import { unpack } from "../../../src/state/images/unpack.ts";
import { helper } from "../../../src/state/workspace/helper.ts";
import { tarOf } from "../../support/image.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { pathsIn, rootWith, useOwnStore } from "./support.ts";

useOwnStore();
const link = (name, linkname) => ({ name, type: "symlink", linkname });
const hard = (name, linkname) => ({ name, type: "link", linkname });
const archive = async (entries) => join(directoryWith({ tar: await tarOf(entries) }), "tar");

test("whiteouts hide what lower layers hold, and never what their own does", async () => {
  const lower = ["gone", "tree/a/b", "opaque/old", "opaque/sub/old", "kept"].map((name) => [name, "1"]);
  const upper = [".wh.gone", ".wh.tree", "opaque/sub/new", "opaque/.wh..wh..opq", "own", ".wh.own"];
  const root = await rootWith(
    lower,
    upper.map((name) => [name, ""]),
  );
  expect(pathsIn(root)).toEqual(["kept", "opaque", "opaque/sub", "opaque/sub/new", "own"]);
});

test("links lead where they would inside, and one kind of entry replaces another", async () => {
  const root = await rootWith(
    [["usr/bin/a", "a"], link("bin", "/usr/bin"), ["was-directory/x", ""], ["was-file", ""]],
    [["./bin/b", "b"], hard("c", "bin/a"), ["was-directory", "file"], { name: "was-file/", type: "directory" }],
  );
  expect(pathsIn(root)).toEqual(["bin", "c", "usr", "usr/bin", "usr/bin/a", "usr/bin/b", "was-directory", "was-file"]);
  expect(statSync(join(root, "c")).ino).toBe(statSync(join(root, "usr/bin/a")).ino);
  expect(statSync(join(root, "was-file")).isDirectory()).toBe(true);
  expect(statSync(join(root, "c")).mtime).toEqual(new Date(1e12));
});

test("an image shares the files of the one that it extends, and changes none of them", async () => {
  const lower = [
    ["same", "1"],
    ["changed", "1"],
  ];
  const [base, derived] = [await rootWith(lower), await rootWith(lower, [["changed", "2"]])];
  expect(statSync(join(derived, "same")).ino).toBe(statSync(join(base, "same")).ino);
  expect([base, derived].map((root) => readFileSync(join(root, "changed"), "utf8"))).toEqual(["1", "2"]);
});

test("owners, set-id bits, devices and overlay attributes are left out", async () => {
  const pax = { "SCHILY.xattr.user.overlay.opaque": "y" };
  const entries = [
    { name: "su", mode: 0o6755, uid: 7, gid: 7 },
    { name: "null", type: "character-device", devmajor: 0, devminor: 0 },
    { name: "pipe", type: "fifo" },
    { name: "dir", type: "directory", mode: 0o3777, pax },
  ];
  const root = await rootWith(entries);
  expect(pathsIn(root)).toEqual(["dir", "su"]);
  expect(lstatSync(join(root, "su"))).toMatchObject({ mode: 0o100755, uid: process.getuid() });
  expect(lstatSync(join(root, "dir")).mode).toBe(0o41777);
  const isOpaque = async (path) => /(^|\0)o 0 /.test(`${await helper("scan", ["scan", path, "user"])}`);
  expect(await isOpaque(root)).toBe(false);

  const control = directoryWith();
  execFileSync("tar", ["-xpf", await archive(entries), "-C", control, "--xattrs", "--no-same-owner"]);
  expect(lstatSync(join(control, "su")).mode & 0o6000).toBe(0o6000);
  expect(await isOpaque(control)).toBe(true);
});

test("a write through a link to our own directory lands inside the root", async () => {
  const outside = directoryWith({ canary: "alive" });
  const root = await rootWith([link("door", outside), ["door/canary", "new"]]);
  expect(readFileSync(join(root, outside, "canary"), "utf8")).toBe("new");
  expect(readFileSync(join(outside, "canary"), "utf8")).toBe("alive");
  // The control: the same path, opened in the ordinary way.
  writeFileSync(join(root, "door/canary"), "new");
  expect(readFileSync(join(outside, "canary"), "utf8")).toBe("new");
});

test("no archive changes or links to anything outside its root", async () => {
  const outside = directoryWith({ canary: "alive" });
  const roots = join(outside, "roots");
  mkdirSync(roots);
  const part = fc.constantFrom("a", "a", "b", "b", "canary", ".wh.canary", ".wh.a", ".wh..wh..opq", "..", ".");
  const name = fc.array(part, { minLength: 1, maxLength: 3 }).map((parts) => parts.join("/"));
  const target = fc.oneof(name, fc.constantFrom(outside, join(outside, "canary"), "../..", "../../canary"));
  const type = fc.constantFrom("file", "directory", "symlink", "symlink", "link");
  const { ctimeMs } = statSync(join(outside, "canary"));
  let [count, unpacked] = [0, 0];
  const property = fc.asyncProperty(fc.array(fc.record({ name, type, linkname: target })), async (entries) => {
    const root = join(roots, `${count++}`);
    mkdirSync(root);
    symlinkSync(outside, join(root, "b"));
    await unpack(await archive(entries), root, { ...LIMITS }).then(() => unpacked++, String);
    expect(pathsIn(outside).filter((path) => !/^roots\/\d+(\/|$)/.test(path))).toEqual(["canary", "roots"]);
    expect(statSync(join(outside, "canary"))).toMatchObject({ ctimeMs, nlink: 1 });
  });
  await fc.assert(property, { seed: 4, numRuns: 150 });
  expect(unpacked).toBeGreaterThan(30);
});

test.for([
  ["a name above the root", [["a/../../x", ""]], /lies outside the root/],
  ["a hard link above it", [hard("x", "../canary")], /lies outside the root/],
  ["a hard link to nothing", [hard("x", "/etc/hostname")], /link to no file of the image/],
  ["a whiteout of its parent", [["a/.wh...", ""]], /no valid whiteout/],
  ["a loop of links", [link("a", "a"), ["a/x", ""]], /loop of links/],
  ["a path that is too deep", [[`${"a/".repeat(200)}x`, ""]], /128 levels deep/],
])("%s is refused", async ([, entries, reason]) => {
  await expect(rootWith(entries)).rejects.toThrow(reason);
});

test("unpacking stops at its limits", async () => {
  const file = await archive([["a/b/c", "x".repeat(10_000)]]);
  await expect(unpack(file, directoryWith(), { bytes: 5000, entries: 3 })).rejects.toThrow("more than 64GiB");
  await expect(unpack(file, directoryWith(), { bytes: 20_000, entries: 2 })).rejects.toThrow("more than 2000000 files");
  await expect(unpack(file, directoryWith(), { bytes: 20_000, entries: 3 })).resolves.toMatch(/^sha256:/);
});
