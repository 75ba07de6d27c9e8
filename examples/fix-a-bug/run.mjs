// The host's side of the example: a local HTTPS API that wants a key, and `cofferdam run` on a copy of project/.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { selfSigned } from "../../scripts/lib/certificate.mjs";
import { CLI } from "../../scripts/lib/process.mjs";

const directory = mkdtempSync(join(tmpdir(), "cofferdam-example-"));
const key = `sk-${randomBytes(12).toString("hex")}`;
const identity = selfSigned("api.example.test");

// Stands in for a model. It knows the fix to one bug, and gives it only for the real key.
const api = createServer(identity, async (request, response) => {
  const { source } = JSON.parse(await text(request));
  console.log(`[the API, on the host] received Authorization: ${request.headers.authorization}`);
  if (request.headers.authorization !== `Bearer ${key}`) return response.writeHead(401).end("wrong key");
  response.end(JSON.stringify({ source: source.replace("- ms(", "+ ms(") }));
});
await once(api.listen(0, "127.0.0.1").unref(), "listening");

const project = join(directory, "project");
const policy = readFileSync(new URL("policy.yaml", import.meta.url), "utf8");
cpSync(new URL("project", import.meta.url), project, { recursive: true });
writeFileSync(join(project, ".gitignore"), "node_modules/\n");
writeFileSync(join(directory, "policy.yaml"), policy.replaceAll(":8443", `:${api.address().port}`));
writeFileSync(join(directory, "api.pem"), identity.cert);

async function cofferdam(...args) {
  console.log(`\n# cofferdam ${args.join(" ")}`);
  const options = { cwd: project, env: { ...process.env, API_KEY: key }, stdio: ["ignore", "inherit", "inherit"] };
  const [code] = await once(spawn(process.execPath, [CLI, ...args], options), "exit");
  if (code !== 0) process.exit(code ?? 1);
}

console.log(`On the host, in ${project}, API_KEY=${key} (made up for this run)`);
await cofferdam("run", "--policy", "../policy.yaml", ...process.argv.slice(2), "--", "node", "agent.js");
await cofferdam("diff", "last");
console.log('\nThe project on the host is unchanged. Take the fix with "npx cofferdam apply last".');
