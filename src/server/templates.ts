/** Templates: an image with a policy. */
import * as z from "zod/mini";
import { askSchema } from "./ceiling/index.ts";
import type { Config } from "./config.ts";
import { notFound } from "./errors.ts";
import type { Templates } from "./fleet/types.ts";

const template = z.strictObject({
  image: z.optional(z.string()),
  policy: z.optional(askSchema),
  /** Who may use it. By default, all. */
  tenants: z.optional(z.array(z.string())),
});

/** The value of the configuration's `templates` key. */
export const templatesSchema = z.prefault(z.record(z.string(), template), {});

/** What `@e2b/code-interpreter` asks for. Unless it is defined, it is `base`, and so is served by that one's pool. */
const INTERPRETER = "code-interpreter-v1";

export function openTemplates(config: Config): Templates {
  return {
    async find(tenant, asked) {
      const defined = new Map(Object.entries({ base: {}, ...config.templates } as Config["templates"]));
      const name = asked === INTERPRETER && !defined.has(asked) ? "base" : asked;
      const found = defined.get(name);
      if (!found || found.tenants?.includes(tenant.name) === false) throw notFound("template", asked);
      return { name, ask: found.policy, offer: { image: found.image } };
    },
  };
}
