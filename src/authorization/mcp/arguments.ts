/** What a tool's input schema says about how its arguments are read. */
import { isObject, type JsonObject, miscased } from "./json.ts";

const objectsOf = (value: unknown) => (Array.isArray(value) ? value : [value]).filter(isObject);

/** The schemas that could apply to one value: these, their alternatives, and what they refer to within `root`. */
function expand(schemas: JsonObject[], root: JsonObject): JsonObject[] {
  const all = new Set(schemas);
  for (const { $ref, anyOf, oneOf, allOf } of all) {
    const steps = typeof $ref === "string" && $ref.startsWith("#") ? $ref.split("/").slice(1) : undefined;
    const target = steps?.reduce<unknown>((value, step) => Object(value)[step], root);
    for (const schema of [target, anyOf, oneOf, allOf].flatMap(objectsOf)) all.add(schema);
  }
  return [...all];
}

/** A key such as `PATH`, which a rule on `path` would not see and a server might read all the same. */
export function miscasedArgument(input: JsonObject, root: unknown): string | undefined {
  if (!isObject(root)) return undefined;
  // All of a list's items are taken together, so that each schema is looked at once for them.
  const search = (values: unknown[], given: JsonObject[]): string | undefined => {
    if (values.length === 0 || given.length === 0) return undefined;
    const schemas = expand(given, root);
    const declared = schemas.flatMap(({ properties }) => (isObject(properties) ? Object.entries(properties) : []));
    const byKey = new Map<string, unknown[]>();
    for (const [key, value] of values.filter(isObject).flatMap(Object.entries)) {
      if (!byKey.get(key)?.push(value)) byKey.set(key, [value]);
    }
    const names = declared.map(([name]) => name);
    let found = miscased(Object.fromEntries(byKey), names);
    for (const name of new Set(names.filter((name) => byKey.has(name)))) {
      const inner = declared.flatMap(([key, schema]) => (key === name ? objectsOf(schema) : []));
      found ??= search(byKey.get(name) ?? [], inner);
    }
    const ofItems = schemas.flatMap(({ items, prefixItems }) => [items, prefixItems].flatMap(objectsOf));
    return found ?? search(values.filter(Array.isArray).flat(), ofItems);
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
