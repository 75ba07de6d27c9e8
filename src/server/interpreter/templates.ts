/** Templates: an image with a policy. */
import * as z from "zod/mini";
import { askSchema } from "../ceiling/index.ts";
import type { Config } from "../config.ts";
import { notFound } from "../errors.ts";
import type { Templates } from "../fleet/types.ts";

const template = z.strictObject({
  image: z.optional(z.string()),
  policy: z.optional(askSchema),
  /** Who may use it. By default, all. */
  tenants: z.optional(z.array(z.string())),
});

/** The value of the configuration's `templates` key. */
export const templatesSchema = z.prefault(z.record(z.string(), template), {});

/** What `e2b` and `@e2b/code-interpreter` ask for by default. The second is the first, unless it is defined itself. */
function definitionOf(templates: Config["templates"], name: string): z.output<typeof template> | undefined {
  if (Object.hasOwn(templates, name)) return templates[name];
  if (name === "code-interpreter-v1") return definitionOf(templates, "base");
  return name === "base" ? {} : undefined;
}

export function openTemplates(config: Config): Templates {
  return {
    async find(tenant, name) {
      const found = definitionOf(config.templates, name);
      if (!found || found.tenants?.includes(tenant.name) === false) throw notFound("template", name);
      return { name, ask: found.policy, offer: { image: found.image } };
    },
  };
}
