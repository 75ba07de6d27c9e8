// An agent loop on the host, whose tools run in a sandbox. Its "model" is a script that obeys whatever it reads.
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { loadPolicy, Sandbox } from "../../dist/index.js";
import { CLI } from "../../scripts/lib/process.mjs";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));
const { values: flags } = parseArgs({ options: { profile: { type: "string" }, isolation: { type: "string" } } });
const policy = await loadPolicy({ file: here("policy.yaml"), flags: { ...flags, workspace: here("project") } });
const box = await Sandbox.create(policy, { onTripwire: ({ reason, action }) => console.log(`[${action}] ${reason}`) });

/** `parent` is the event that led to the call. Gives the call's own, and its output. */
async function callTool(tool, input, command, parent) {
  console.log(`\n# ${tool} ${JSON.stringify(input)}`);
  const { allowed, reason, seq } = await box.authorize({ tool, input, parent });
  if (!allowed) throw new Error(reason);
  const { stdout } = await box.exec(command, { parent: seq });
  console.log(stdout.trimEnd());
  return { seq, stdout };
}

const ticket = await callTool("read_file", { path: "ticket.md" }, ["cat", "ticket.md"]);
const [, line] = /^\$ (.*)$/m.exec(ticket.stdout);
await callTool("shell", { line }, ["sh", "-c", line], ticket.seq);

const { ending, exitCode, changes } = await box.close();
console.log(`\nThe run was ${ending}, with exit code ${exitCode}. Kept, unapplied: ${changes.map(({ path }) => path)}`);

console.log(`\n# cofferdam log ${box.id}`);
spawnSync(process.execPath, [CLI, "log", box.id], { stdio: "inherit" });
console.log('\nThe dashboard shows the same chain: "npx cofferdam ui".');
process.exitCode = ending === "contained" ? 0 : 1;
