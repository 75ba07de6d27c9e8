import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { listImages, pruneImages, removeImage } from "../../../src/state/images/collect.ts";
import { importImages } from "../../../src/state/images/import.ts";
import { holdImage } from "../../../src/state/images/index.ts";
import { entriesOf, rootOf } from "../../../src/state/images/store.ts";
import { addImage, sha256, tarOf, writeIndex, writeLayout } from "../../support/image.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { skopeo } from "../../support/servers/registry.ts";
import { layoutOf, pathsIn, useOwnStore } from "./support.ts";

useOwnStore();
const LAYERS = [
  [
    ["a", "1"],
    ["b", "1"],
  ],
  [
    [".wh.a", ""],
    ["c", "2"],
  ],
];
const add = async (name, layers = LAYERS) => (await importImages(await layoutOf(layers), { name }))[0];
const names = async () => (await listImages()).flatMap((image) => image.names).sort();

test.for(["docker-archive", "oci-archive"])("skopeo's %s is read under its own name, plain or packed", async (kind) => {
  const file = join(directoryWith(), "image.tar");
  await skopeo(`oci:${await layoutOf(LAYERS, { env: ["A=b"] })}`, `${kind}:${file}:acme/app:1`);
  writeFileSync(`${file}.gz`, gzipSync(readFileSync(file)));
  for (const path of [file, `${file}.gz`]) {
    const [image] = await importImages(path);
    expect([pathsIn(rootOf(image)), image.env, await names()]).toEqual([["b", "c"], ["A=b"], ["acme/app:1"]]);
    await removeImage("acme/app:1");
  }
});

test("of several images in a layout, one must be chosen", async () => {
  const layout = directoryWith();
  const tagged = async (tag) => ({
    ...addImage(layout, [await tarOf([[tag, ""]])]),
    annotations: { "org.opencontainers.image.ref.name": tag },
  });
  writeIndex(layout, [await tagged("one"), await tagged("two")]);
  await expect(importImages(layout, { name: "x" })).rejects.toThrow(/2 images: one, two\n.*--select/);
  await expect(importImages(layout, { select: "two" })).rejects.toThrow("has no name");
  expect(pathsIn(rootOf((await importImages(layout, { name: "x", select: "two" }))[0]))).toEqual(["two"]);
});

const tar = await tarOf([["data", randomBytes(200_000)]]);
const flipped = (bytes, at) => Buffer.from(bytes).fill(bytes[at] ^ 1, at, at + 1);
const layout = (options?, layer = tar) => writeLayout(directoryWith(), [layer], options);
function damaged(pick) {
  const path = layout();
  const blob = ({ digest }) => join(path, "blobs", digest.replace(":", "/"));
  const [top] = JSON.parse(readFileSync(join(path, "index.json"), "utf8")).manifests;
  const file = blob(pick(JSON.parse(readFileSync(blob(top), "utf8")), top));
  writeFileSync(file, flipped(readFileSync(file), 20));
  return path;
}

test.for([
  ["a changed layer", () => damaged(({ layers }) => layers[0]), /layer 1 has the wrong digest/],
  ["a changed configuration", () => damaged(({ config }) => config), /configuration has the wrong digest/],
  ["a changed manifest", () => damaged((_, top) => top), /manifest has the wrong digest/],
  ["a wrong diff id", () => layout({ compress: () => flipped(tar, 600) }), /once unpacked, has the wrong digest/],
  ["cut gzip", () => layout({ compress: () => gzipSync(tar).subarray(0, 5000) }), /cannot be unpacked: unexpected end/],
  ["bad zstd", () => layout({ compress: () => Buffer.from(`28b52ffd${"ff".repeat(99)}`, "hex") }), /invalid zstd/],
  ["xz", () => layout({ compress: () => execFileSync("xz", { input: tar }) }), /packed with xz/],
  ["a cut archive", () => layout({}, tar.subarray(0, 5000)), /cannot be unpacked: Unexpected end/],
  ["no archive", () => layout({}, Buffer.alloc(2000, "x")), /cannot be unpacked: Invalid tar header/],
  ["another platform", () => layout({ config: { os: "windows" } }), /is for windows/],
  ["a missing layer", () => layout({ config: { rootfs: { diff_ids: [tar, tar].map(sha256) } } }), /lists 1 layers/],
  ["too many", () => layout({ config: { rootfs: { diff_ids: Array(257).fill(sha256(tar)) } } }), /from 1 to 256/],
  ["an empty directory", () => directoryWith(), /holds no image/],
  ["broken JSON", () => directoryWith({ "index.json": "{" }), /index.json is not JSON/],
])("%s is refused, and the store stays usable", async ([, make, reason]) => {
  await expect(importImages(make(), { name: "x" })).rejects.toThrow(reason);
  expect([await names(), entriesOf("trees")]).toEqual([[], []]);
  await importImages(layout(), { name: "x" });
  expect(await names()).toEqual(["x:latest"]);
});

test("an image goes with its last name", async () => {
  const [image] = await Promise.all([add("one"), add("two")]);
  expect(await removeImage("one")).toMatchObject({ removed: false, names: ["two:latest"] });
  expect(pathsIn(rootOf(image))).toEqual(["b", "c"]);
  expect(await removeImage(image.id.slice(7, 19))).toMatchObject({ removed: true });
  expect(existsSync(rootOf(image))).toBe(false);
  await expect(removeImage("two")).rejects.toThrow("there is no image two");
});

test("prune takes what has no name, and nothing takes what is held", async () => {
  const [old, held] = [await add("app"), await add("held", [[["h", ""]]])];
  await add("app", [[["new", ""]]]);
  const holder = directoryWith();
  await holdImage("held", holder);
  expect(await pruneImages()).toMatchObject([{ id: old.id }]);
  expect(await removeImage("held")).toMatchObject({ removed: false, inUse: true });
  expect(await pruneImages({ all: true })).toMatchObject([{ names: ["app:latest"] }]);
  expect(pathsIn(rootOf(await holdImage(held.id, holder)))).toEqual(["h"]);
  rmSync(holder, { recursive: true });
  expect(await pruneImages()).toMatchObject([{ id: held.id }]);
  expect(entriesOf("trees")).toEqual([]);
});
