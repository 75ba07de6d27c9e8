/** What one image may take. docs/images.md states the same figures. */
export const LIMITS = {
  /** A manifest, an index, a configuration or a token's answer. */
  document: 4 * 1024 ** 2,
  layers: 256,
  /** All layers together, packed or unpacked. */
  bytes: 64 * 1024 ** 3,
  entries: 2_000_000,
  pathBytes: 2048,
  depth: 128,
};
