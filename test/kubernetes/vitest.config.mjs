// What runs beside the lab's node: this directory, and the conformance suite with every sandbox a pod.
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import base from "../../vitest.config.mjs";

const root = fileURLToPath(new URL("../..", import.meta.url));
const project = (name, test) => ({
  root,
  test: { ...base.test, testTimeout: 180_000, hookTimeout: 180_000, name, ...test },
});

/** They are about what this backend does not declare: snapshots, recording, and tiers and images that are made here. */
const UNDECLARED = "{snapshots*,recording,wasm,microvm,images*}";
/** They try no tier. */
const TIERLESS = "{agents,policy,pool}";

/** Each pod costs seconds, so only COFFERDAM_TEST_PODS=all runs the rest too. */
const FILES = process.env.COFFERDAM_TEST_PODS === "all" ? "*" : "{isolation,network,credentials,verify}";

export default defineConfig({
  root,
  test: {
    maxWorkers: base.test.maxWorkers,
    cache: false,
    projects: [
      project("node", { include: ["test/kubernetes/**/*.test.ts"] }),
      project("pods", {
        include: [`test/conformance/${FILES}.test.ts`],
        exclude: [UNDECLARED, TIERLESS].map((names) => `test/conformance/${names}.test.ts`),
        setupFiles: ["test/kubernetes/conformance.ts"],
        env: { COFFERDAM_TEST_TIERS: process.env.COFFERDAM_TEST_TIERS ?? "container" },
      }),
    ],
  },
});
