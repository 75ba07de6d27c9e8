/** What each type of node in the parser's tree is. One that is not named here is opaque. */
import type { SqlEffect } from "../../policy/actions.ts";
import type { Fields } from "./tree.ts";

type Kind = [SqlEffect, string];

/** Parts of a statement that do nothing by themselves. */
export const INERT = new Set(
  `A_ArrayExpr A_Const A_Expr A_Indices A_Indirection A_Star AccessPriv Alias AlterTableCmd ATAlterConstraint BitString
  BoolExpr Boolean BooleanTest CaseExpr CaseWhen CoalesceExpr CollateClause ColumnDef ColumnRef CommonTableExpr Constraint
  CurrentOfExpr DefElem Float FuncCall FunctionParameter GroupingFunc GroupingSet IndexElem Integer JoinExpr JsonArgument
  JsonArrayAgg JsonArrayConstructor JsonArrayQueryConstructor JsonFuncExpr JsonIsPredicate JsonKeyValue JsonObjectAgg
  JsonObjectConstructor JsonParseExpr JsonScalarExpr JsonSerializeExpr JsonTable JsonTableColumn JsonValueExpr List
  LockingClause MergeSupportFunc MergeWhenClause MinMaxExpr MultiAssignRef NamedArgExpr NullTest ObjectWithArgs ParamRef
  PartitionCmd PartitionElem RangeFunction RangeSubselect RangeTableFunc RangeTableFuncCol RangeTableSample RangeVar
  ReplicaIdentityStmt ResTarget ReturningOption ReturnStmt RoleSpec RowExpr SetToDefault SortBy SQLValueFunction StatsElem String
  SubLink TableLikeClause TypeCast TypeName VacuumRelation WindowDef XmlExpr XmlSerialize`.split(/\s+/),
);

const COMMANDS: Partial<Record<SqlEffect, Record<string, string>>> = {
  read: { VariableShowStmt: "SHOW", FetchStmt: "FETCH" },
  session: {
    VariableSetStmt: "SET",
    ConstraintsSetStmt: "SET CONSTRAINTS",
    DeclareCursorStmt: "DECLARE",
    ClosePortalStmt: "CLOSE",
    DeallocateStmt: "DEALLOCATE",
    DiscardStmt: "DISCARD",
    ListenStmt: "LISTEN",
    UnlistenStmt: "UNLISTEN",
    LockStmt: "LOCK",
  },
  write: {
    InsertStmt: "INSERT",
    NotifyStmt: "NOTIFY",
    CommentStmt: "COMMENT",
    ReindexStmt: "REINDEX",
    ClusterStmt: "CLUSTER",
    CheckPointStmt: "CHECKPOINT",
  },
  create: {
    CreateStmt: "CREATE TABLE",
    IndexStmt: "CREATE INDEX",
    CreateSeqStmt: "CREATE SEQUENCE",
    CreateSchemaStmt: "CREATE SCHEMA",
    CreateStatsStmt: "CREATE STATISTICS",
    CreateDomainStmt: "CREATE DOMAIN",
    CreateEnumStmt: "CREATE TYPE",
    CompositeTypeStmt: "CREATE TYPE",
    CreatedbStmt: "CREATE DATABASE",
  },
  alter: {
    AlterSeqStmt: "ALTER SEQUENCE",
    AlterEnumStmt: "ALTER TYPE",
    AlterDomainStmt: "ALTER DOMAIN",
    AlterFunctionStmt: "ALTER FUNCTION",
    AlterStatsStmt: "ALTER STATISTICS",
    AlterDatabaseStmt: "ALTER DATABASE",
    AlterDatabaseSetStmt: "ALTER DATABASE",
  },
  drop: { DropdbStmt: "DROP DATABASE", DropOwnedStmt: "DROP OWNED", DropRoleStmt: "DROP ROLE" },
  truncate: { TruncateStmt: "TRUNCATE" },
  grant: {
    CreateRoleStmt: "CREATE ROLE",
    AlterRoleStmt: "ALTER ROLE",
    AlterRoleSetStmt: "ALTER ROLE",
    AlterDefaultPrivilegesStmt: "ALTER DEFAULT PRIVILEGES",
    CreatePolicyStmt: "CREATE POLICY",
    AlterPolicyStmt: "ALTER POLICY",
    ReassignOwnedStmt: "REASSIGN OWNED",
  },
  // Each runs code, or leaves some that a later statement would run unseen.
  opaque: {
    DoStmt: "DO",
    CallStmt: "CALL",
    LoadStmt: "LOAD",
    RuleStmt: "CREATE RULE",
    CreateTrigStmt: "CREATE TRIGGER",
    CreateEventTrigStmt: "CREATE EVENT TRIGGER",
  },
};

const FIXED = new Map(
  Object.entries(COMMANDS).flatMap(([effect, commands]) =>
    Object.entries(commands).map(([type, command]) => [type, [effect, command] as Kind] as const),
  ),
);

/** `OBJECT_FOREIGN_TABLE` gives `FOREIGN TABLE`. */
const spoken = (name: unknown) =>
  String(name)
    .replace(/^(?:OBJECT|TRANS_STMT)_/, "")
    .replace("MATVIEW", "MATERIALIZED VIEW")
    .replaceAll("_", " ");

/** For a statement whose effect does not depend on what it holds. */
export function kindOf(type: string, fields: Fields): Kind {
  switch (type) {
    case "TransactionStmt":
      // A prepared transaction may be another session's.
      return [String(fields.kind).endsWith("_PREPARED") ? "opaque" : "session", spoken(fields.kind)];
    case "VacuumStmt":
      return ["write", fields.is_vacuumcmd ? "VACUUM" : "ANALYZE"];
    case "RefreshMatViewStmt":
      return [fields.skipData ? "truncate" : "write", "REFRESH MATERIALIZED VIEW"];
    case "ViewStmt":
      return fields.replace ? ["alter", "CREATE OR REPLACE VIEW"] : ["create", "CREATE VIEW"];
    case "CreateTableAsStmt":
      return ["create", `CREATE ${spoken(fields.objtype)}`];
    case "CreateFunctionStmt":
      return ["opaque", fields.is_procedure ? "CREATE PROCEDURE" : "CREATE FUNCTION"];
    case "DefineStmt":
      return ["opaque", `CREATE ${spoken(fields.kind)}`];
    case "DropStmt":
      return ["drop", `DROP ${spoken(fields.removeType)}`];
    case "AlterTableStmt":
      return ["alter", `ALTER ${spoken(fields.objtype)}`];
    case "RenameStmt":
      return ["alter", `ALTER ${spoken(fields.renameType).replace(/^(?:COLUMN|TABCONSTRAINT)$/, "TABLE")}`];
    case "AlterObjectSchemaStmt":
      return ["alter", `ALTER ${spoken(fields.objectType)}`];
    case "AlterOwnerStmt":
      return ["grant", `ALTER ${spoken(fields.objectType)}`];
    case "GrantStmt":
    case "GrantRoleStmt":
      return ["grant", fields.is_grant ? "GRANT" : "REVOKE"];
    default: {
      const words = type.replace(/Stmt$/, "").replace(/(?<=[a-z])(?=[A-Z])/g, " ");
      return FIXED.get(type) ?? ["opaque", words.toUpperCase()];
    }
  }
}
