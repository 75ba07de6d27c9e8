/** The parser's JSON. A node is `{ Type: fields }`, except in a field that can hold only one type, where it is bare. */
export type Fields = Record<string, unknown>;

export const fieldsOf = (value: unknown): Fields => (typeof value === "object" && value ? (value as Fields) : {});

export const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

export function unwrap(node: unknown): [type: string, fields: Fields] {
  const [type = "", fields] = Object.entries(fieldsOf(node))[0] ?? [];
  return [type, fieldsOf(fields)];
}

/** The parts of a dotted name. What is no word, such as `*` or a subscript, is empty. */
export const wordsOf = (list: unknown): string[] => listOf(list).map((node) => String(unwrap(node)[1].sval ?? ""));

export function tableOf(relation: unknown): string {
  const { schemaname, relname } = fieldsOf(relation);
  return schemaname === undefined ? String(relname) : `${schemaname}.${relname}`;
}
