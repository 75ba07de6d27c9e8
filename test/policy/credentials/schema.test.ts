import { expect, test } from "vitest";
import { absoluteCredentials, credentialFiles, credentialsSchema } from "../../../src/policy/credentials/index.ts";

const parse = (fields) =>
  credentialsSchema.safeParse({ KEY: { from: "env:KEY", hosts: ["api.example.test"], ...fields } });
const ssh = { hosts: ["tcp://git.example.test:22"], ssh: {} };

test("methods and paths become part of each host", () => {
  const { data } = parse({ hosts: ["API.example.test:8443"], methods: ["get"], paths: ["/v1/**"] });
  expect(data.KEY.hosts).toEqual([{ host: "api.example.test", port: 8443, methods: ["GET"], paths: ["/v1/**"] }]);
});

test.each([
  [{ from: "pasted-secret" }, "a secret is never written here"],
  [{ from: { command: ["./get-key"] } }, "program on PATH or an absolute path"],
  [{ hosts: [] }, "at least one host"],
  [{ hosts: ["tcp://db.example.test:5432"] }, "relayed unread"],
  [{ hosts: ["GET api.example.test"], methods: ["POST"] }, "in one place"],
  [{ header: "User-Agent" }, "does not carry credentials"],
  [{ refresh: "1m" }, "file: or command"],
  [{ audience: "a" }, "from: identity"],
  [{ login: { format: "codex" } }, "kept in a file"],
  [{ from: "file:a", login: { format: "oauth" } }, "needs tokenUrl"],
  [{ from: "file:a", login: { format: "codex", path: "~/../etc/passwd" } }, "below ~/"],
  [{ from: "file:a", login: { format: "codex", tokenUrl: "http://login.example.test/token" } }, "https"],
  [{ ssh: {} }, "Write tcp://api.example.test:22"],
  [{ ...ssh, methods: ["GET"] }, "not SSH"],
  [{ ...ssh, ssh: { commands: "any", push: false } }, "cannot be enforced"],
])("%j is refused", (fields, message) => {
  const problems = parse(fields).error.message;
  expect(problems).toContain(message);
  expect(problems).not.toContain("pasted-secret");
});

test("every file that holds a secret is listed, by its absolute path", () => {
  const policy = credentialsSchema.parse({
    A: { ...ssh, from: "file:key", ssh: { passphrase: "file:phrase", knownHosts: ["known"] } },
    B: { from: "file:login", hosts: ["api.example.test"], login: { format: "gemini", clientSecret: "file:client" } },
  });
  expect(credentialFiles(absoluteCredentials(policy, (path) => `/${path}`))).toEqual([
    "/key",
    "/phrase",
    "/login",
    "/client",
  ]);
});
