/** The OpenAPI document, made from the table of routes and the schemas that check their requests and replies. */
import * as z from "zod/mini";
import manifest from "../../../package.json" with { type: "json" };
import { FRAMES, placeOf, ROUTES, type Route } from "../../client/wire/routes.ts";
import { failure } from "../../client/wire/schemas.ts";
import { askSchema } from "../ceiling/index.ts";
import { rolesWith } from "../keys.ts";

const JSON_TYPE = "application/json";
const IDS: Record<string, string> = {
  run: "A run's id, a unique prefix of one, a sandbox's id, or `last`.",
  session: "From the session's first frame.",
  snapshot: "A snapshot's id.",
  approval: "A held action's id, or a unique prefix of it.",
};

function schemaOf(schema: z.ZodMiniType, io: "input" | "output") {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, { io });
  return rest;
}

function inputOf(route: Route) {
  const { takes, takesFrames, at } = route;
  const parameters: object[] = [...at.matchAll(/:(\w+)/g)].map(([, name = ""]) => {
    return { name, in: "path", required: true, description: IDS[name], schema: { type: "string" } };
  });
  const schema = takes && schemaOf(takes, "input");
  if (placeOf(route).inQuery) {
    for (const [name, each] of Object.entries(schema?.properties ?? {})) {
      parameters.push({ name, in: "query", required: schema?.required?.includes(name) ?? false, schema: each });
    }
    return { parameters };
  }
  if (schema?.properties?.policy) schema.properties.policy = { $ref: "#/components/schemas/Policy" };
  const content = { ...(schema && { [JSON_TYPE]: { schema } }), ...(takesFrames && { [FRAMES]: {} }) };
  return { parameters, requestBody: schema || takesFrames ? { content } : undefined };
}

function operationOf(operationId: string, route: Route) {
  const { summary, needs, gives } = route;
  const content = typeof gives === "string" ? { [gives]: {} } : { [JSON_TYPE]: { schema: schemaOf(gives, "output") } };
  return {
    ...{ operationId, summary, description: `Roles: ${rolesWith(needs).join(", ")}.`, ...inputOf(route) },
    responses: { 200: { description: "Done.", content }, default: { $ref: "#/components/responses/Failure" } },
  };
}

export function openApi() {
  const paths: Record<string, Record<string, object>> = {};
  for (const [name, route] of Object.entries<Route>(ROUTES)) {
    const { method, path } = placeOf(route);
    const templated = path.replace(/:(\w+)/g, "{$1}");
    paths[templated] = { ...paths[templated], [method.toLowerCase()]: operationOf(name, route) };
  }
  const content = { [JSON_TYPE]: { schema: schemaOf(failure, "output") } };
  return {
    openapi: "3.1.0",
    info: { title: "Cofferdam", version: manifest.version },
    security: [{ bearer: [] }, { key: [] }],
    paths,
    components: {
      schemas: { Policy: schemaOf(askSchema, "input") },
      responses: { Failure: { description: "A refusal or a failure.", content } },
      securitySchemes: {
        bearer: { type: "http", scheme: "bearer" },
        key: { type: "apiKey", in: "header", name: "X-API-Key" },
      },
    },
  };
}
