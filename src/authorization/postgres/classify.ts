/** Turns the tree of one statement into what it would do. */
import type { SqlAction, SqlEffect } from "../../policy/actions.ts";
import { narrows } from "./conditions.ts";
import { effectOfFunction } from "./functions.ts";
import { INERT, kindOf } from "./kinds.ts";
import { type Fields, fieldsOf, listOf, tableOf, unwrap, wordsOf } from "./tree.ts";

export type Deed = Pick<SqlAction, "effect" | "command" | "tables">;

export interface Statement {
  deeds: Deed[];
  /** The prepared statement that it runs. */
  executes?: string;
  /** The cursor that it reads from, which may be a portal that has not run yet. */
  fetches?: string;
  prepares?: { name: string; statement: Statement };
  /** The prepared statement that it removes, or true for all. */
  deallocates?: string | true;
  /** `COPY FROM STDIN`, which changes how the server reads the messages after it. */
  copiesIn?: boolean;
  /** A query with an opaque function. The planner may call that, so the query has begun once it is bound. */
  runsAtBind?: boolean;
  /** The same text with other numbers and strings in it would do the same. */
  general?: boolean;
}

const QUERIES = new Set(["SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt"]);
/** The fields in which a statement names what it acts on. Any other relation in it is read. */
const TARGETS = new Set(["relation", "relations", "rels", "view", "into", "sequence", "table", "objects"]);
const RELATIONS = /^OBJECT_(?:TABLE|VIEW|MATVIEW|FOREIGN_TABLE|SEQUENCE|INDEX)$/;
const TABLE_PARTS = /^OBJECT_(?:TRIGGER|RULE|POLICY)$/;
const CATALOG = /^pg_catalog\.|^pg_[^.]*$/;

function analyzes(option: unknown): boolean {
  const { defname, arg } = unwrap(option)[1];
  return defname === "analyze" && !["false", "off"].includes(String(unwrap(arg)[1].sval));
}

class Walk {
  readonly statement: Statement = { deeds: [] };
  readonly #deeds = new Map<string, Omit<Deed, "tables"> & { tables: Set<string> }>();
  /** How many enclosing `WITH` clauses define each name. */
  readonly #defined = new Map<unknown, number>();
  /** Under an `EXPLAIN` that only plans. */
  #planning = false;

  constructor(node: unknown) {
    const [type, fields] = unwrap(node);
    this.statement.general = QUERIES.has(type);
    this.#node(type, fields);
    this.statement.runsAtBind =
      QUERIES.has(type) && [...this.#deeds.values()].some(({ effect }) => effect === "opaque");
    if (this.#deeds.size === 0) this.#add("read", "SELECT");
    this.statement.deeds = [...this.#deeds.values()].map((deed) => ({ ...deed, tables: [...deed.tables] }));
  }

  /** Gives the deed's tables, to add to. */
  #add(effect: SqlEffect, command: string): Set<string> {
    const key = `${effect} ${command}`;
    const deed = this.#deeds.get(key) ?? { effect, command, tables: new Set() };
    this.#deeds.set(key, deed);
    return deed.tables;
  }

  #visit(value: unknown, targets?: Set<string>): void {
    if (typeof value !== "object" || !value) return;
    if (Array.isArray(value)) for (const item of value) this.#visit(item, targets);
    else this.#fields(value as Fields, () => targets, targets);
  }

  #fields(fields: Fields, targetsIn: (key: string) => Set<string> | undefined, targets?: Set<string>): void {
    if (fields.relname !== undefined) {
      const local = !targets && fields.schemaname === undefined && this.#defined.get(fields.relname);
      if (!local) (targets ?? this.#add("read", "SELECT")).add(tableOf(fields));
      return;
    }
    const leave = fields.withClause ? this.#enter(fieldsOf(fields.withClause)) : undefined;
    for (const key in fields) {
      const value = fields[key];
      if (typeof value !== "object" || key === "withClause" || key === "lockedRels") continue;
      if (key === "intoClause") this.#visit(value, this.#act("create", "SELECT INTO"));
      else if (key < "a") this.#node(key, fieldsOf(value), targets);
      else this.#visit(value, targetsIn(key));
    }
    leave?.();
  }

  /** A name that `WITH` defines hides a table only where PostgreSQL would let it. */
  #enter({ ctes, recursive }: Fields): () => void {
    const all = listOf(ctes).map((node) => unwrap(node)[1]);
    const count = ({ ctename }: Fields, by: number) =>
      this.#defined.set(ctename, (this.#defined.get(ctename) ?? 0) + by);
    if (recursive) for (const cte of all) count(cte, 1);
    for (const cte of all) {
      this.#visit(cte);
      if (!recursive) count(cte, 1);
    }
    return () => {
      for (const cte of all) count(cte, -1);
    };
  }

  #act(effect: SqlEffect, command: string): Set<string> {
    return this.#planning ? this.#add("read", "EXPLAIN") : this.#add(effect, command);
  }

  #node(type: string, fields: Fields, targets?: Set<string>): void {
    if (INERT.has(type) || type === "SelectStmt") {
      this.#noteCalls(type, fields);
      this.#visit(fields, targets);
    } else if (type === "PrepareStmt") {
      this.#add("session", "PREPARE");
      this.statement.prepares = { name: String(fields.name), statement: classify(fields.query) };
    } else if (type === "ExecuteStmt") {
      this.#add("session", "EXECUTE");
      this.statement.executes = String(fields.name);
      this.#visit(fields.params);
    } else if (type === "ExplainStmt") {
      this.#planning = !listOf(fields.options).some(analyzes);
      this.#visit(fields.query);
    } else {
      const tables = this.#act(...this.#kind(type, fields));
      this.#noteParts(type, fields, tables);
      this.#fields(fields, (key) => (TARGETS.has(key) ? tables : undefined));
    }
  }

  /** `(x).f` and `x.f` call `f(x)` where there is no such column. */
  #noteCalls(type: string, fields: Fields): void {
    let names: string[] = [];
    if (type === "FuncCall") names = wordsOf(fields.funcname).slice(-1);
    else if (type === "ColumnRef") names = wordsOf(fields.fields).slice(1).slice(-1);
    else if (type === "A_Indirection") names = wordsOf(fields.indirection);
    for (const name of names) {
      const effect = effectOfFunction(name);
      if (effect) this.#add(effect, `${name}()`);
    }
  }

  #kind(type: string, fields: Fields): [SqlEffect, string] {
    const kind = this.#kindOfChange(type, fields) ?? kindOf(type, fields);
    const changesRows = kind[0] === "unbounded" || (kind[0] === "write" && (QUERIES.has(type) || type === "CopyStmt"));
    // A row of the catalog is a table, a role or a setting.
    return changesRows && CATALOG.test(tableOf(fields.relation)) ? ["opaque", kind[1]] : kind;
  }

  #kindOfChange(type: string, fields: Fields): [SqlEffect, string] | undefined {
    const picks = (condition: unknown) =>
      narrows(condition, fields.relation, () => {
        this.statement.general = false;
      });
    if (type === "UpdateStmt" || type === "DeleteStmt") {
      return [picks(fields.whereClause) ? "write" : "unbounded", type.slice(0, 6).toUpperCase()];
    }
    if (type === "MergeStmt") {
      const joined = picks(fields.joinCondition);
      const sweeps = ({ commandType, matchKind, condition }: Fields) =>
        (commandType === "CMD_UPDATE" || commandType === "CMD_DELETE") &&
        !(joined && matchKind === "MERGE_WHEN_MATCHED") &&
        !picks(condition);
      return [listOf(fields.mergeWhenClauses).some((node) => sweeps(unwrap(node)[1])) ? "unbounded" : "write", "MERGE"];
    }
    if (type !== "CopyStmt") return undefined;
    if (fields.filename !== undefined || fields.is_program) {
      return ["opaque", fields.is_program ? "COPY PROGRAM" : "COPY FILE"];
    }
    this.statement.copiesIn = fields.is_from === true;
    return fields.is_from ? ["write", "COPY FROM"] : ["read", "COPY TO"];
  }

  #noteParts(type: string, fields: Fields, tables: Set<string>): void {
    if (type === "FetchStmt") this.statement.fetches = String(fields.portalname);
    if (type === "DeallocateStmt") this.statement.deallocates = fields.name === undefined || String(fields.name);
    if (type === "DiscardStmt" && fields.target === "DISCARD_ALL") this.statement.deallocates = true;
    if (type === "AlterTableStmt") {
      const subtypes = listOf(fields.cmds).map((node) => unwrap(node)[1].subtype);
      if (subtypes.includes("AT_DropColumn")) this.#add("drop", "DROP COLUMN").add(tableOf(fields.relation));
      if (subtypes.includes("AT_ChangeOwner")) this.#add("grant", "ALTER TABLE").add(tableOf(fields.relation));
    }
    if (type !== "DropStmt") return;
    for (const object of listOf(fields.objects)) {
      const words = wordsOf(unwrap(object)[1].items);
      if (RELATIONS.test(String(fields.removeType))) tables.add(words.slice(-2).join("."));
      if (TABLE_PARTS.test(String(fields.removeType))) tables.add(words.slice(-3, -1).join("."));
    }
  }
}

/** It throws a RangeError for a tree that is too deep. */
export const classify = (node: unknown): Statement => new Walk(node).statement;
