/** Images for tests, written as OCI layouts. The small one is Debian's static busybox, and takes milliseconds. */
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { pack } from "tar-stream";
import { importImages } from "../../src/state/images/import.ts";

export const ARCHITECTURE = process.arch === "x64" ? "amd64" : process.arch;
export const sha256 = (bytes) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** A tar archive. An entry is a header with `content`, or `[name, content]` for a plain file. */
export function tarOf(entries) {
  const archive = pack();
  for (const entry of entries) {
    const { content = "", ...header } = Array.isArray(entry) ? { name: entry[0], content: entry[1] } : entry;
    archive.entry({ mtime: new Date(1e12), ...header }, content);
  }
  archive.finalize();
  return buffer(archive);
}

/** Adds a blob to a layout, and gives its descriptor. */
export function addBlob(layout, type, content) {
  const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
  mkdirSync(join(layout, "blobs/sha256"), { recursive: true });
  writeFileSync(join(layout, "blobs", sha256(bytes).replace(":", "/")), bytes);
  return { mediaType: `application/vnd.oci.image.${type}`, digest: sha256(bytes), size: bytes.length };
}

/** Adds an image whose layers are these archives, and gives its manifest's descriptor. */
export function addImage(
  layout,
  tars,
  { env = [], config = {}, compress = (tar) => gzipSync(tar, { level: 1 }) } = {},
) {
  const rootfs = { type: "layers", diff_ids: tars.map(sha256) };
  const whole = { architecture: ARCHITECTURE, os: "linux", config: { Env: env }, rootfs, ...config };
  return addBlob(layout, "manifest.v1+json", {
    schemaVersion: 2,
    mediaType: "application/vnd.oci.image.manifest.v1+json",
    config: addBlob(layout, "config.v1+json", whole),
    layers: tars.map((tar) => addBlob(layout, "layer.v1.tar+gzip", compress(tar))),
  });
}

export function writeIndex(layout, manifests) {
  writeFileSync(join(layout, "oci-layout"), '{"imageLayoutVersion":"1.0.0"}');
  writeFileSync(join(layout, "index.json"), JSON.stringify({ schemaVersion: 2, manifests }));
  return layout;
}

export const writeLayout = (layout, tars, options?) => writeIndex(layout, [addImage(layout, tars, options)]);

/** A root with busybox's commands (sh, cat, wget, nc, id and so on), and /etc/image-marker. */
export function busyboxLayer() {
  const commands = execFileSync("/bin/busybox", ["--list"], { encoding: "utf8" }).trim().split("\n");
  return tarOf([
    { name: "bin/busybox", mode: 0o755, content: readFileSync("/bin/busybox") },
    ...commands
      .filter((name) => name !== "busybox")
      .map((name) => ({ name: `bin/${name}`, type: "symlink", linkname: "busybox" })),
    ["etc/image-marker", "small\n"],
  ]);
}

/** Puts the small image, with `entries` as a second layer, in COFFERDAM_HOME's store. Gives `name`, for `image:`. */
export async function smallImage(name = "small:1", entries = [], options = {}) {
  const layout = mkdtempSync(join(tmpdir(), "cofferdam-layout-"));
  try {
    const layers = [await busyboxLayer(), ...(entries.length > 0 ? [await tarOf(entries)] : [])];
    await importImages(writeLayout(layout, layers, options), { name });
    return name;
  } finally {
    rmSync(layout, { recursive: true });
  }
}
