import base from "../../../vitest.config.mjs";

export default {
  test: {
    ...base.test,
    include: ["test/conformance/*.test.ts"],
    setupFiles: ["test/server/api/conformance.ts"],
  },
};
