/** What a tool's input schema says about how its arguments are read. */
import { isObject, type JsonObject, miscased, quoted } from "./json.ts";

/** A schema and arguments that were made for each other could otherwise take time by the product of their sizes. */
const MOST_STEPS = 2_000_000;

const objectsOf = (value: unknown) => (Array.isArray(value) ? value : [value]).filter(isObject);

function valuesByKey(objects: unknown[]): Map<string, unknown[]> {
  const byKey = new Map<string, unknown[]>();
  for (const [key, value] of objects.filter(isObject).flatMap(Object.entries)) {
    if (!byKey.get(key)?.push(value)) byKey.set(key, [value]);
  }
  return byKey;
}

/** Finds a key such as `PATH`, which a rule on `path` would not see and a server might read all the same. */
export function problemWithArguments(input: JsonObject, root: unknown): string | undefined {
  let steps = 0;
  // All of a list's items are taken together, so that each schema is looked at once for them.
  const search = (values: unknown[], given: unknown[]): string | undefined => {
    if (!values.some((value) => typeof value === "object")) return undefined;
    const schemas = new Set(given.flatMap(objectsOf));
    for (const { $ref, anyOf, oneOf, allOf } of schemas) {
      const path = typeof $ref === "string" && $ref.startsWith("#") ? $ref : "";
      const keys = path.split("/").slice(1);
      const target = path ? keys.reduce((value, key) => Object(value)[key], root) : undefined;
      const more = [target, anyOf, oneOf, allOf].flat();
      for (const schema of more.filter(isObject)) schemas.add(schema);
      steps += path.length + more.length;
    }
    const declared = valuesByKey([...schemas].map(({ properties }) => properties));
    const ofItems = [...schemas].flatMap(({ items, prefixItems }) => [items, prefixItems].flat());
    for (const [name, { length }] of declared) steps += name.length + length;
    steps += ofItems.length;
    if (steps > MOST_STEPS) return "its arguments are too intricate to be held against its schema";
    const byKey = valuesByKey(values);
    const key = miscased(Object.fromEntries(byKey), [...declared.keys()]);
    let problem = key && `the argument ${quoted(key)} is not in its schema's letter case`;
    for (const [name, inner] of declared) problem ??= search(byKey.get(name) ?? [], inner);
    return problem ?? search(values.filter(Array.isArray).flat(), ofItems);
  };
  return search([input], [root]);
}

/** The arguments that `x-mcp-header` copies into headers, by the header's name in lower case. */
export function mirroredArguments(input: unknown, schema: unknown): [string, unknown][] {
  if (!isObject(schema) || input === undefined) return [];
  const { "x-mcp-header": header, properties } = schema;
  if (typeof header === "string") return [[`mcp-param-${header.toLowerCase()}`, input]];
  if (!isObject(input)) return [];
  return Object.entries(Object(properties)).flatMap(([key, inner]) => mirroredArguments(input[key], inner));
}
