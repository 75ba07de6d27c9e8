import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { logPath } from "../../src/evidence/head.ts";
import { readEvents } from "../../src/evidence/read.ts";
import { verifyLog } from "../../src/evidence/verify.ts";
import { sandbox } from "../conformance/harness.ts";
import { writeLog } from "./support.ts";

const TOKEN = `ghp_${"MadeUp01".repeat(5)}`;
const KEY = ["BEGIN", "END"].map((word) => `-----${word} RSA PRIVATE KEY-----`).join("\nbWFkZSB1cA==\n");

function logged(event) {
  const id = writeLog((record) => record(event));
  expect(verifyLog(id).intact).toBe(true);
  return [...readEvents(logPath(id))][1];
}

test.each([
  [`echo ${TOKEN} | gh auth login`, "echo [secret] | gh auth login"],
  ["git clone https://me:made-up@git.test/a.git", "git clone https://me:[secret]@git.test/a.git"],
  ["PGPASSWORD=made-up psql; rm -r x", "PGPASSWORD=[secret] psql; rm -r x"],
  ["export API_KEY='made up' && make", "export API_KEY='[secret]' && make"],
  ["docker run --env=DB_PASSWORD=made-up x", "docker run --env=DB_PASSWORD=[secret] x"],
  ["login --password made-up --verbose", "login --password [secret] --verbose"],
  ["curl -u me:made-up a.test", "curl -u [secret] a.test"],
  ["curl 'https://a.test/?access_token=made-up&page=2'", "curl 'https://a.test/?access_token=[secret]&page=2'"],
  ['curl -H "Authorization: Basic bWU6eA==" a.test', 'curl -H "Authorization: Basic [secret]" a.test'],
  ["curl -H 'X-Api-Key: made-up' a.test", "curl -H 'X-Api-Key: [secret]' a.test"],
  [`curl -d '{"password": "made up", "a": 1}'`, `curl -d '{"password": "[secret]", "a": 1}'`],
  [String.raw`curl -d "{\"password\":\"made-up\"}"`, String.raw`curl -d "{\"password\":\"[secret]\"}"`],
  ['client_secret = "made-up"', 'client_secret = "[secret]"'],
  [`echo "${KEY}" > key; rm -r x`, 'echo "[secret]" > key; rm -r x'],
  [`echo ${KEY.slice(0, 40)}; rm -r x`, "echo [secret]; rm -r x"],
])("a likely secret in %j is blanked, and the rest is kept", (line, expected) => {
  expect(logged({ type: "exec", argv: ["sh", "-c", line] }).argv).toEqual(["sh", "-c", expected]);
});

test.each([
  'API_KEY=$KEY TOKEN="$(cat file)" make https://me:$PASSWORD@a.test',
  "docker run -u 1000:1000 --password-stdin --token-file /run/token a.test:8080",
  "cd sk-learn-experiments-2024 && git log 4bf92f3577b34da6a3ce929d0e0e4736a3ce929d",
  "token = lexer.next(); f(max_tokens=4096, token=next_token())",
  "psql --no-password -c 'select 1'",
])("%j is logged as it is", (line) => {
  expect(logged({ type: "exec", argv: ["sh", "-c", line] }).argv[2]).toBe(line);
});

test("so is one after a flag, in a trigger or in a path, and in a count of what was folded", () => {
  const argv = ["login", "--password", "made up", "--name", "me"];
  expect(logged({ type: "exec", argv, count: 2 }).argv).toEqual(argv.with(2, "[secret]"));
  expect(argv[2], "the caller's own").toBe("made up");
  expect(logged({ type: "task", trigger: { text: `use ${TOKEN}` } }).trigger).toEqual({ text: "use [secret]" });
  const refusal = { type: "egress", decision: "deny", path: `/a/${TOKEN}`, rule: `GET a.test/a/${TOKEN}` };
  expect(logged(refusal)).toMatchObject({ path: "/a/[secret]", rule: "GET a.test/a/[secret]" });
});

test("a program, a rule and a person get the secret that the log does not", async () => {
  const asked = [];
  const authorization = { allow: [{ tool: "login" }], ask: [{ tool: "login", input: { password: "made-*" } }] };
  const box = await sandbox("container", { authorization }, { onApproval: ({ shown }) => asked.push(shown) > 0 });
  expect((await box.exec(["sh", "-c", `/bin/echo ${TOKEN}`])).stdout).toBe(`${TOKEN}\n`);
  await box.authorize({ tool: "login", input: { user: "me", password: "made-up-1" } });
  expect(asked).toMatchObject([{ input: expect.stringContaining("made-up-1") }]);
  const [action] = box.events().findLast(({ type }) => type === "tool").actions;
  expect(action).toMatchObject({ input: { user: "me", password: "[secret]" }, inputSize: expect.any(Number) });
  expect(box.events().map(({ argv }) => argv)).toContainEqual(["/bin/echo", "[secret]"]);
  expect(readFileSync(logPath(box.id), "utf8")).not.toMatch(/MadeUp|made-up-1/);
});
