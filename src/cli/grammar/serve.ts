/** The grammar of the server, and of its keys and tenants. */
import type { Command } from "commander";
import { append, handler, JSON_FLAG } from "./shared.ts";

async function load(name: "create" | "list" | "revoke" | "tenants"): Promise<(...args: never[]) => Promise<void>> {
  return (await import("../keys.ts"))[name];
}

export function addServe(root: Command): void {
  root
    .command("serve")
    .description("host sandboxes for clients, over E2B's protocol and Cofferdam's own")
    .option("--port <number>", "default: 7420; 0 is any free one")
    .option("--host <address>", "default: 127.0.0.1; any other needs TLS or --behind-proxy")
    .option("--tls-cert <file>", "a PEM certificate")
    .option("--tls-key <file>", "its key")
    .option("--behind-proxy", "only a proxy that ends TLS can reach the port")
    .option("--metrics-port <number>", "serve Prometheus metrics there")
    .option("--config <file>", "tenants, templates and the rest; see docs/server.md")
    .option("--policy <file>", "with one tenant: its ceiling")
    .option("--profile <name>", "with one tenant: the weakest profile")
    .option("--isolation <tier>", "with one tenant: the weakest tier")
    .option("--allow <rule>", "with one tenant: egress that clients may ask for; repeatable", append)
    .option("--pool <count>", "with one tenant: keep so many sandboxes of the base template ready")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../serve.ts")).serve, false));
  const keys = root.command("keys").description("make, list and revoke the server's API keys");
  const command = (name: "create" | "list" | "revoke", description: string) =>
    keys
      .command(name, { isDefault: name === "list" })
      .description(description)
      .option(...JSON_FLAG)
      .action(handler(() => load(name), false));
  command("create", "make a key, and print it once")
    .option("--role <role>", "agent, approver, viewer or admin", "agent")
    .option("--tenant <name>", "needed if there are several")
    .option("--name <text>", "what it is for");
  command("list", "list the keys").option("--tenant <name>", "only this tenant's");
  command("revoke", "cut a key off, with its open requests").argument("<id>", "from keys list");
  root
    .command("tenants")
    .description("list the server's tenants, and what each holds")
    .option(...JSON_FLAG)
    .action(handler(() => load("tenants"), false));
}
