import { writeFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadConfig, resolveConfig } from "../../src/server/config.ts";
import { addressFor, answersTo } from "../../src/server/http/listen.ts";
import { makeCertificates } from "../support/upstream.ts";
import { directory, serve } from "./harness.ts";

test("a second tenant needs the multi-tenant profile on every tenant, or the operator's word", () => {
  const apart = { ceiling: { profile: "multi-tenant", image: "debian:12" } };
  expect(() => resolveConfig({ tenants: { a: apart, b: {} } })).toThrow(/tenants.b.ceiling: .*"multi-tenant" profile/);
  expect(resolveConfig({ tenants: { a: apart, b: apart } }).tenants.size).toBe(2);
  expect(resolveConfig({ tenants: { a: {}, b: {} }, tenantsTrustEachOther: true }).tenants.size).toBe(2);
});

test("a file's faults are named with their line, and a ceiling's paths are relative to its own file", () => {
  const [here, there] = [directory(), directory()];
  const load = (text) => {
    writeFileSync(join(here, "server.yaml"), text);
    return loadConfig(join(here, "server.yaml"));
  };
  expect(() => load("tenants:\n  a:\n    quota: {}\n")).toThrow(/server.yaml:3.*unknown key\n.*"quotas"/);
  expect(() => load("tenants:\n  a:\n    ceiling:\n      publish: [80]\n")).toThrow(
    /server.yaml:4.*no place in a ceiling/,
  );
  expect(() => load("tenants: { a: { ceiling: { isolation: container } } }")).toThrow(/weaker than the "generated"/);
  writeFileSync(join(there, "a.yaml"), "mounts: [data]\n");
  expect(load(`\ufefftenants:\r\n  a: { ceiling: ${there}/a.yaml }\r\n`).tenants.get("a").ceiling.base).toBe(there);
});

test("only loopback is listened on without TLS or a declared proxy", async () => {
  const address = (listen) => addressFor(resolveConfig({ listen }).listen);
  expect(await address({})).toBe("127.0.0.1");
  for (const host of ["0.0.0.0", "::"]) await expect(address({ host })).rejects.toThrow(/in the clear/);
  expect(await address({ host: "0.0.0.0", behindProxy: true })).toBe("0.0.0.0");
});

test.each([
  ["127.0.0.1:7420", {}, true],
  ["[::1]:7420", {}, true],
  ["LOCALHOST:7420", {}, true],
  ["rebound.example.test:7420", {}, false],
  ["127.0.0.1.example.test", {}, false],
  ["", {}, false],
  ["box.example.test", { names: ["*.example.test"] }, true],
  ["any.example.test", { behindProxy: true }, true],
  ["any.example.test", { behindProxy: true, names: ["own.example.test"] }, false],
])("the Host %j under %j is answered: %s", (header, listen, isAnswered) => {
  expect(answersTo(resolveConfig({ listen }).listen, header)).toBe(isAnswered);
});

test("it serves TLS", async () => {
  const { ca, ...identity } = await makeCertificates(["127.0.0.1"]);
  const tls = { cert: join(directory(), "cert.pem"), key: join(directory(), "key.pem") };
  for (const name of ["cert", "key"]) writeFileSync(tls[name], identity[name]);
  const { url } = await serve({ listen: { tls } });
  const response = await new Promise((resolve) => request(`${url}/readyz`, { ca }, resolve).end());
  expect(response.statusCode).toBe(200);
});
