import fc from "fast-check";
import { expect, test } from "vitest";
import { parseReference, shortName } from "../../../src/state/images/reference.ts";
import { parseChallenge } from "../../../src/state/images/registry.ts";

const DIGEST = `sha256:${"a".repeat(64)}`;

test.for([
  ["debian", "docker.io/library/debian:latest"],
  ["index.docker.io/debian:12", "docker.io/library/debian:12"],
  ["acme/app:V1", "docker.io/acme/app:V1"],
  ["localhost/app", "localhost/app:latest"],
  ["Registry.Example.test:5000/a/b", "registry.example.test:5000/a/b:latest"],
  [`[::1]:5000/app:1@${DIGEST}`, `[::1]:5000/app@${DIGEST}`],
])("%s is %s", ([text, name]) => expect(parseReference(text).name).toBe(name));

test.for(["", "Debian", "a/../b", "a:", "a:b:c", "https://a.test/b", "a@sha256:1", "u@a.test/b", "a.test:99999/b"])(
  "%j is refused",
  (text) => expect(() => parseReference(text)).toThrow("is no image name"),
);

test("a name, long or short, reads as itself", () => {
  const part = fc.constantFrom("docker.io", "library", "localhost", "a.test", "app", "a-b");
  const path = fc.array(part, { minLength: 1, maxLength: 4 }).map((parts) => parts.join("/"));
  const property = fc.property(path, fc.constantFrom("", ":1", `@${DIGEST}`), (text, version) => {
    const { name } = parseReference(text + version);
    expect([name, shortName(name)].map((spelling) => parseReference(spelling).name)).toEqual([name, name]);
  });
  fc.assert(property, { seed: 4 });
});

test("a challenge's values may hold commas, or lack quotes", () => {
  const { scheme, parameters } = parseChallenge('bearer Realm="https://a.test/t?x=1",scope="a:b:pull,push", service=s');
  expect(scheme).toBe("bearer");
  expect(Object.fromEntries(parameters)).toEqual({
    realm: "https://a.test/t?x=1",
    scope: "a:b:pull,push",
    service: "s",
  });
});
