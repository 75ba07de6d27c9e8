import base from "../../../vitest.config.mjs";

export default {
  test: {
    ...base.test,
    include: ["test/conformance/*.test.ts"],
    // A ceiling has no preset, pools and `verify` are this machine's, and the other two are for other tiers.
    exclude: ["test/conformance/{agents,pool,verify,microvm,wasm}.test.ts"],
    setupFiles: ["test/server/api/conformance.ts"],
  },
};
