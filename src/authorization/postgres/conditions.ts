/** Tells a `WHERE` that picks rows from one that only stands there. */
import { type Fields, fieldsOf, listOf, unwrap, wordsOf } from "./tree.ts";

const spelling = (node: unknown) => JSON.stringify(node, (key, value) => (key === "location" ? undefined : value));

function mentions(node: unknown, table: unknown): boolean {
  if (typeof node !== "object" || !node) return false;
  const { ColumnRef, CurrentOfExpr } = node as Fields;
  if (CurrentOfExpr) return true;
  if (!ColumnRef) return Object.values(node).some((child) => mentions(child, table));
  const words = wordsOf(fieldsOf(ColumnRef).fields);
  return words.length === 1 || words.at(-2) === table;
}

/** Query builders write `false`, `1 = 0` or `1 <> 1` for an empty list. */
function constantOf(type: string, fields: Fields): boolean | undefined {
  if (type === "A_Const" && fields.boolval) return fieldsOf(fields.boolval).boolval === true;
  const [left, right] = [fields.lexpr, fields.rexpr].map((side) => fieldsOf(fieldsOf(side).A_Const).ival);
  const operator = wordsOf(fields.name).join(".");
  if (fields.kind !== "AEXPR_OP" || !left || !right || !["=", "<>"].includes(operator)) return undefined;
  return (fieldsOf(left).ival === fieldsOf(right).ival) === (operator === "=");
}

/**
 * Whether the condition can spare some row of the relation. `valued` is called if the answer rests on a constant's value.
 * It knows no data, so `id > 0` passes.
 */
export function narrows(condition: unknown, relation: unknown, valued: () => void): boolean {
  const { alias, relname } = fieldsOf(relation);
  const table = fieldsOf(alias).aliasname ?? relname;
  const check = (node: unknown, negated: boolean): boolean => {
    const [type, fields] = unwrap(node);
    if (type === "BoolExpr") {
      const parts = listOf(fields.args);
      if (fields.boolop === "NOT_EXPR") return check(parts[0], !negated);
      const each = (part: unknown) => check(part, negated);
      return (fields.boolop === "AND_EXPR") !== negated ? parts.some(each) : parts.every(each);
    }
    if (mentions(node, table)) return type !== "A_Expr" || spelling(fields.lexpr) !== spelling(fields.rexpr);
    valued();
    return constantOf(type, fields) === negated;
  };
  return condition !== undefined && check(condition, false);
}
