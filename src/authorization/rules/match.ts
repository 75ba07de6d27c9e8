/** Whether a short rule covers an action. */
import type { Action, PushAction, SqlAction, SqlEffect } from "../../policy/actions.ts";
import type { PushRule, ShortRule, SqlRule } from "../../policy/authorization/index.ts";
import { hostMatches } from "../../policy/egress/host.ts";
import type { HostRule } from "../../policy/egress/index.ts";
import { glob } from "../../policy/glob.ts";
import type { Destination } from "../../policy/ports.ts";
import { inputMatches } from "./arguments.ts";
import { fold, namesMatch, type Reading } from "./names.ts";

/** With no table named, these can still reach any: `DROP SCHEMA`, `GRANT ... ON ALL TABLES`. */
const SWEEPING: SqlEffect[] = ["alter", "drop", "truncate", "grant"];

/** No port means every port. */
export function isAt(rule: HostRule | undefined, { host, port }: Destination): boolean {
  return !rule || ((rule.port ?? port) === port && hostMatches(rule.host, host));
}

/** A pattern without a schema means every schema. A name without one could be in any, by `search_path`. */
function tableMatches(pattern: string, table: string, reading: Reading): boolean {
  const parts = (name: string) => (reading === "might" ? fold(name).replaceAll('"', "") : name).split(".").reverse();
  const written = parts(table);
  return parts(pattern).every((piece, index) => {
    const part = written[index];
    return part === undefined ? reading === "might" || piece === "*" : glob(piece, part);
  });
}

function sqlMatches(rule: SqlRule, action: SqlAction, reading: Reading): boolean {
  const { effect, tables } = action;
  if (!isAt(rule.host, action) || !namesMatch(rule.database, action.database, reading)) return false;
  const named = rule.sql.includes("*") || rule.sql.includes(effect);
  const listed = (table: string) => rule.tables?.some((pattern) => tableMatches(pattern, table, reading));
  if (reading === "surely")
    return named && (!rule.tables || (effect !== "opaque" && tables.length > 0 && tables.every(listed)));
  if (effect === "opaque") return true;
  const writes = rule.sql.includes("write") && (effect === "unbounded" || effect === "truncate");
  // Whatever names a table can lead to its rows: RETURNING, a view of it, a new name for it.
  if (rule.tables ? tables.some(listed) : tables.length > 0) return named || writes || rule.sql.includes("read");
  return (named || writes) && (!rule.tables || (tables.length === 0 && SWEEPING.includes(effect)));
}

/** A pattern names branches, unless it starts with `refs/`. */
export function refMatches(patterns: string[] | undefined, ref: string, reading: Reading): boolean {
  // The server resolves a name such as HEAD, to we do not know what.
  if (reading === "might" && !ref.startsWith("refs/")) return patterns?.length !== 0;
  const refs = patterns?.map((pattern) => (pattern.startsWith("refs/") ? pattern : `refs/heads/${pattern}`));
  return namesMatch(refs, ref, reading);
}

const bare = (path: string) =>
  path
    .split("/")
    .filter(Boolean)
    .join("/")
    .replace(/(?:\/?\.git){1,4}$/i, "");

/** Undefined where servers could differ on which repository it is. */
export function bareRepository(path: string): string | undefined {
  return /[%;\\]|(?:^|\/)\.\.?(?:\/|$)/.test(path) ? undefined : bare(path);
}

function pushMatches(rule: PushRule, action: PushAction, reading: Reading): boolean {
  const repository = bareRepository(action.repository);
  const here =
    repository === undefined
      ? reading === "might" || rule.push.includes("*")
      : namesMatch(rule.push.map(bare), repository, reading);
  const covers = (change: string) =>
    change === action.change || (reading === "might" && change === "update" && action.change === "force");
  return (
    here &&
    isAt(rule.host, action) &&
    (rule.change?.some(covers) ?? true) &&
    refMatches(rule.branch, action.ref, reading)
  );
}

export function ruleMatches(rule: ShortRule, action: Action, reading: Reading): boolean {
  if ("sql" in rule) return action.kind === "sql" && sqlMatches(rule, action, reading);
  if ("push" in rule) return action.kind === "push" && pushMatches(rule, action, reading);
  if (action.kind !== "tool" && action.kind !== "mcp") return false;
  // A rule that refuses a tool by name refuses it on any MCP server too. One that grants has to name the server.
  const server =
    "mcp" in rule
      ? action.kind === "mcp" && namesMatch(rule.mcp, action.server, reading)
      : action.kind === "tool" || reading === "might";
  return server && namesMatch(rule.tool, action.tool, reading) && inputMatches(rule.input, action.input, reading);
}
