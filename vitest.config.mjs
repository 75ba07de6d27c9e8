import { defineConfig } from "vitest/config";

const { NODE_EXTRA_CA_CERTS: extra, SSL_CERT_FILE: bundle } = process.env;
/** With NODE_EXTRA_CA_CERTS, each of the tests' thousands of Nodes starts by parsing every certificate. Only npm needs them. */
const trust = extra && extra === bundle ? { NODE_EXTRA_CA_CERTS: "", npm_config_cafile: bundle } : {};

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 30_000 } },
    maxWorkers: 2,
    cache: false,
    env: trust,
    // The build is tested as Node loads it.
    server: { deps: { external: [/\/dist\/[^/]+\.js$/] } },
  },
});
