import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import ts from "typescript";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startGitHub } from "../../support/servers/github.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { callWith, minterOf, mintWith } from "./support.ts";

let github;
beforeAll(async () => {
  github = await startGitHub();
});
afterAll(() => github.close());
const read = ({ secret }, name) => callWith(secret, github, `/api/v3/repos/acme/${name}`);

test("a token covers only the named repositories and permissions, until it is revoked", async () => {
  const lease = await mintWith(github.mint, github.key);
  expect(await read(lease, "app")).toEqual({ status: 200, text: '{"contents":"read"}' });
  expect((await read(lease, "docs")).status).toBe(404);
  await (await minterOf(github.mint, github.key)).reclaim(lease.record);
  expect((await read(lease, "app")).status).toBe(401);
  await lease.revoke();

  const wider = await mintWith({ ...github.mint, repositories: ["acme/app", "acme/docs"] }, github.key);
  expect((await read(wider, "docs")).status).toBe(200);
});

test("a key whose line ends are written out works", async () => {
  expect((await read(await mintWith(github.mint, github.key.replaceAll("\n", "\\n")), "app")).status).toBe(200);
});

test("each failure names its cause", async () => {
  const other = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ type: "pkcs8", format: "pem" });
  const mint = (more, key = github.key) => expect(mintWith({ ...github.mint, ...more }, key)).rejects;
  await mint({}, "ghp_not_an_app_key").toThrow("not an RSA private key");
  await mint({}, other).toThrow("answered 401");
  await mint({ repositories: ["acme/absent"] }).toThrow("installed on acme/absent");
  await mint({ permissions: { issues: "write" } }).toThrow("not granted");
  await mint({ repositories: ["acme/app", "other/app"] }).toThrow("one owner");
  await mint({ permissions: {} }).toThrow("at least one");
});

/** The exchanges that do not fit the types which GitHub generates from its API description. */
function misfits(exchanges) {
  const types = join(dirname(createRequire(import.meta.url).resolve("@octokit/openapi-types/package.json")), "types");
  const lines = exchanges.map(({ route, sent, status, answer }) => {
    const [method, path] = route.split(" ");
    const operation = `paths["${path}"]["${method}"]`;
    const fits = (value, type) =>
      value
        ? `(${JSON.stringify(value)}) satisfies ${type}["content"]["application/json"];`
        : `null as never as ${type};`;
    const request = sent ? fits(sent, `NonNullable<${operation}["requestBody"]>`) : "";
    return request + fits(answer, `${operation}["responses"][${status}]`);
  });
  const source = [...lines, `import type { paths } from ${JSON.stringify(types)};`].join("\n");
  const file = join(directoryWith({ "exchanges.ts": source }), "exchanges.ts");
  const program = ts.createProgram([file], { strict: true, skipLibCheck: true, types: [], lib: ["lib.es5.d.ts"] });
  const faults = program.getSemanticDiagnostics(program.getSourceFile(file));
  return faults.map((fault) => exchanges[fault.file.getLineAndCharacterOfPosition(fault.start).line]);
}

test("our requests and the stand-in's answers fit GitHub's API description", async () => {
  github.exchanges.length = 0;
  await (await mintWith(github.mint, github.key)).revoke();
  const [, minted] = github.exchanges;
  expect(github.exchanges.map(({ status }) => status)).toEqual([200, 201, 204]);
  const wrong = [
    { ...minted, sent: { repos: ["app"] } },
    { ...minted, answer: { token: "made-up" } },
    { route: "delete /app/token", status: 204 },
  ];
  expect(misfits([...github.exchanges, ...wrong])).toEqual(wrong);
});
