/** An action in the terms of the schema. What cannot be given faithfully is left out, so that reading it is an error. */
import { posix } from "node:path";
import type { CedarValueJson, Context, EntityJson, TypeAndId } from "@cedar-policy/cedar-wasm/nodejs";
import type { Action } from "../../policy/actions.ts";
import { hidesTraversal, lenientSegments } from "../../policy/egress/path.ts";
import { climbs, valuesAt } from "../rules/arguments.ts";
import { bareRepository, refMatches } from "../rules/match.ts";
import { fold } from "../rules/names.ts";

export interface CedarRequest {
  action: TypeAndId;
  resource: TypeAndId;
  context: Context;
  entities: EntityJson[];
}

const INPUT = { type: "Input", id: "input" };

export const entity = (type: string, id: string, attrs: Context = {}, ...parents: TypeAndId[]) => ({
  uid: { type, id },
  attrs,
  parents,
});

function argumentOf(value: unknown): CedarValueJson {
  if (typeof value === "string") {
    const isPath = value.startsWith("/") && !climbs(value) && !value.includes("\0");
    return { type: "text", text: value, ...(isPath && { path: posix.normalize(value) }) };
  }
  if (typeof value === "number") {
    const exact = /^-?\d{1,14}(?:\.\d{1,4})?$/.test(`${value}`);
    return {
      type: "number",
      ...(Number.isSafeInteger(value) && { number: value }),
      ...(exact && {
        decimal: { __extn: { fn: "decimal", arg: Number.isInteger(value) ? `${value}.0` : `${value}` } },
      }),
    };
  }
  if (typeof value === "boolean") return { type: "flag", flag: value };
  if (!Array.isArray(value)) return { type: value === null ? "null" : "object" };
  return { type: "list", ...(value.every((item) => typeof item === "string") && { list: value }) };
}

/** Only the arguments that some policy names: the others may be large, and would keep a decision from being reused. */
function inputOf(input: object, keys: string[]): EntityJson {
  const tags = keys.flatMap((key) => {
    const found = valuesAt(input, key, "might");
    if (found.length === 0) return [];
    const exact = found.length === 1 && valuesAt(input, key, "surely").every((value) => value !== undefined);
    return [[key, exact ? argumentOf(found[0]) : { type: "ambiguous" }]];
  });
  return { uid: INPUT, attrs: {}, parents: [], tags: Object.fromEntries(tags) };
}

/** All of them are about the one action. */
export function requestsFor(action: Action, keys: string[], protectedBranches: string[]): CedarRequest[] {
  const request = (resource: ReturnType<typeof entity>, context: Context, ...more: EntityJson[]) => ({
    action: { type: "Action", id: action.kind },
    resource: resource.uid,
    context,
    entities: [resource, ...more],
  });
  if (action.kind === "tool" || action.kind === "mcp") {
    const [name, input, given] = [action.tool, { __entity: INPUT }, inputOf(action.input, keys)];
    if (action.kind === "tool") return [request(entity("Tool", name, { name }), { input }, given)];
    const { server, definition } = action;
    const tool = entity("Tool", `${server}/${name}`, { name, server }, { type: "Server", id: server });
    return [request(tool, { input, definition }, given)];
  }
  const { port } = action;
  const host = entity("Host", action.host, { name: action.host });
  const onHost = (type: string, name: string) => entity(type, `${action.host}/${name}`, { name }, host.uid);
  switch (action.kind) {
    case "connect":
      return [request(host, { port })];
    case "http": {
      const { path } = action;
      const lenient = !hidesTraversal(path) && { lenientPath: posix.join("/", lenientSegments(path).join("/")) };
      return action.methods.map((method) => request(host, { port, method, ...(lenient && { path, ...lenient }) }));
    }
    case "sql": {
      const { effect, command, tables: tablesAsWritten } = action;
      const tables = tablesAsWritten.map((table) => fold(table).replace(/^.*\.|"/gs, ""));
      return [request(onHost("Database", action.database), { port, effect, command, tables, tablesAsWritten })];
    }
    case "push": {
      const { ref, change } = action;
      const name = bareRepository(action.repository);
      if (name === undefined) throw new Error("servers differ on which repository this path names");
      const context = { port, ref, change, protected: refMatches(protectedBranches, ref, "might") };
      return [request(onHost("Repository", fold(name)), context)];
    }
  }
}
