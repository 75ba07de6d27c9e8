import { createDecider } from "../../../src/authorization/decider.ts";
import { resolvePolicy } from "../../../src/policy/load.ts";

export const ALLOWED = { effect: "allow", reason: "allowed by an egress rule" } as const;

export const decider = (authorization = {}, rest = {}, inherited?) =>
  createDecider(resolvePolicy({ authorization, ...rest }), "run1", inherited);

/** A function from an action to its effect. The egress rules allow everything. */
export async function effects(authorization = {}, rest = {}) {
  const made = await decider(authorization, rest);
  return (action) => made.decide(action, ALLOWED).effect;
}

const db = { host: "db.test", port: 5432 };
export const tool = (name, input = {}) => ({ kind: "tool", tool: name, input }) as const;
export const mcp = (server, name, input = {}, definition: "same" | "new" | "changed" = "same") =>
  ({ kind: "mcp", server, tool: name, input, definition }) as const;
export const sql = (effect, ...tables) =>
  ({ kind: "sql", ...db, database: "app", effect, command: effect.toUpperCase(), tables }) as const;
export const push = (ref, change: "create" | "update" | "delete" = "update", repository = "acme/app") =>
  ({ kind: "push", host: "git.test", port: 443, repository, ref, change }) as const;
export const http = (host, path = "/", ...methods) =>
  ({ kind: "http", host, port: 443, path, methods: methods.length > 0 ? methods : ["GET"] }) as const;
export const connect = (host, port) => ({ kind: "connect", host, port }) as const;
