import type { Command } from "commander";
import { append, handler, JSON_FLAG, RUN } from "./shared.ts";

const ACTIONS = `
Actions:
  [METHOD] URL                          POST https://api.example.test/v1/items
  tcp://HOST:PORT
  sql STATEMENT                         sql 'DROP TABLE users' --database app
  push URL BRANCH                       push git.example.test/acme/app main; :main deletes
  tool NAME [KEY=VALUE... | JSON]       tool Bash command='npm test'
  mcp SERVER TOOL [KEY=VALUE... | JSON]`;

export function addPolicy(root: Command): void {
  const policy = root.command("policy").description("check a policy, explain a decision, or replay a run");
  const command = (name: string, description: string) =>
    policy
      .command(name)
      .description(description)
      .option("--policy <file>", `the policy (default: ${name === "replay" ? "the run's" : "./cofferdam.yaml"})`)
      .option("--allow <rule>", "as for run; repeatable", append)
      .option("--preset <name>", "as for run")
      .option(...JSON_FLAG);
  command("check", "validate a policy, its Cedar files and its domains, without running anything")
    .argument("[file]")
    .action(handler(async () => (await import("../policy.ts")).check, false));
  command("explain", "show which rule decides an action, and which others match")
    .argument("<action...>")
    .option("--after <marks>", "as if the run had read untrusted, sensitive or both")
    .option("--agent <name>", "as for run")
    .option("--tenant <name>", "as for run")
    .option("--task <name>", "as for run")
    .option("--host <host:port>", "for sql: the server (default: the one that the policy logs in to)")
    .option("--database <name>", "for sql: the database")
    .option("--create", "for push: the ref is new")
    .option("--changed", "for mcp: the tool's definition has changed")
    .addHelpText("after", ACTIONS)
    .action(handler(async () => (await import("../policy.ts")).explain, false));
  command("replay", "show what a policy would have decided differently in a recorded run")
    .argument("<run>", RUN)
    .action(handler(async () => (await import("../policy.ts")).replay, false));
  policy
    .command("schema")
    .description("print the schema that Cedar policies are validated against")
    .action(handler(async () => (await import("../policy.ts")).schema, false));
}
