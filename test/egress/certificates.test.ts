import { X509Certificate } from "node:crypto";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { Authority } from "../../src/egress/tls/authority.ts";
import { javaKeyStore, javaTrust } from "../../src/egress/tls/java.ts";
import { hostCertificates } from "../../src/host-trust.ts";
import { directoryWith } from "../support/servers/program.ts";
import { fileWith, run, startGateway } from "./gateway.ts";

const LONG_NAME = `${"a".repeat(63)}.${"b".repeat(63)}.${"c".repeat(63)}.example.test`;

afterEach(() => {
  vi.unstubAllEnvs();
  vi.useRealTimers();
});

test.each(["api.example.test", "intranet", LONG_NAME])("OpenSSL, strict, and GnuTLS accept %s", async (host) => {
  const authority = new Authority("run1");
  const leaf = fileWith(authority.issue(host).cert);
  const verdicts = async (ca, name) => {
    const strict = ["-x509_strict", "-check_ss_sig", "-auth_level", "3", "-purpose", "sslserver"];
    const results = await Promise.all([
      run("openssl", ["verify", ...strict, "-verify_hostname", name, "-CAfile", ca, leaf]),
      run("certtool", [
        "--verify",
        "--verify-profile=high",
        `--verify-hostname=${name}`,
        "--load-ca-certificate",
        ca,
        "--infile",
        leaf,
      ]),
    ]);
    return results.map(({ code }) => code === 0);
  };
  expect(await verdicts(fileWith(authority.certificate), host)).toEqual([true, true]);
  expect(await verdicts(fileWith(authority.certificate), "other.test")).toEqual([false, false]);
  expect(await verdicts(fileWith(new Authority("run1").certificate), host)).toEqual([false, false]);
});

test("dates stay right across 2050", () => {
  vi.useFakeTimers({ now: Date.UTC(2049, 11, 31), toFake: ["Date"] });
  const { validFrom, validTo } = new X509Certificate(new Authority("run1").certificate);
  expect([validFrom, validTo]).toEqual(["Dec 30 00:00:00 2049 GMT", "Dec 31 00:00:00 2050 GMT"]);
});

test("keytool reads the trust store, and finds its checksum right", async () => {
  const certificates = [new Authority("run1").certificate, ...hostCertificates()];
  const list = (store) => run("keytool", ["-list", "-storepass", "changeit", "-keystore", fileWith(store)]);
  const store = javaKeyStore(certificates);
  const { stdout } = await list(store);
  expect(stdout).toContain(`contains ${certificates.length} entries`);
  expect(stdout).toContain(new X509Certificate(certificates[0]).fingerprint256);
  expect((await list(store.fill(0, store.length - 4))).code).toBe(1);
});

test("a Java with a trust store of its own is pointed at ours", () => {
  vi.stubEnv("PATH", join(directoryWith({ "bin/java": "", "lib/security/cacerts": "" }), "bin"));
  const { env, files } = javaTrust([new Authority("run1").certificate]);
  expect(env.JAVA_TOOL_OPTIONS).toBe(`-Djavax.net.ssl.trustStore=${Object.keys(files)[0]}`);
});

test("the host's CAs enter only a sandbox that has egress, and no key ever does", async () => {
  const bundleOf = async (egress) => {
    const { env, files } = (await startGateway(egress)).gateway.setup;
    expect(Object.values(files).join()).not.toContain("PRIVATE");
    return `${files[env.SSL_CERT_FILE]}`.split("BEGIN CERTIFICATE").length - 1;
  };
  expect(await bundleOf({})).toBe(1);
  expect(await bundleOf({ allow: ["a.test"] })).toBe(1 + hostCertificates().length);
});
