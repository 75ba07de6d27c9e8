import { spawnSync } from "node:child_process";
import { createPrivateKey, sign } from "node:crypto";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { expect, test } from "vitest";

const entryPoints = [fileURLToPath(new URL("../src/new-key.ts", import.meta.url))];
const [{ text }] = buildSync({ entryPoints, format: "cjs", write: false }).outputFiles;

/** Node sets a JWK's fields while it holds the key's lock. With a key object that is newly generated, this hangs. */
const COLLECT_MEANWHILE = `Object.defineProperty(Object.prototype, "d", {
  set(value) { gc(); Object.defineProperties(this, { d: { value, enumerable: true } }); },
});`;

test.each(["Ed25519", "P-256"])("a key on %s is made though garbage is collected in the middle", (curve) => {
  const input = `${text}; ${COLLECT_MEANWHILE}; console.log(JSON.stringify(newPrivateJwk("${curve}")))`;
  const { signal, stdout } = spawnSync(process.execPath, ["--expose-gc"], { input, timeout: 60_000 });
  expect(signal).toBeNull();
  const key = JSON.parse(stdout);
  expect(key.crv).toBe(curve);
  expect(sign(null, Buffer.from("text"), createPrivateKey({ key, format: "jwk" })).length).toBeGreaterThan(60);
});
