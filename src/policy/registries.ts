import * as z from "zod/mini";

export const REGISTRY_NAMES = ["npm", "pypi", "crates", "go", "maven", "apt"] as const;
export type RegistryName = (typeof REGISTRY_NAMES)[number];

const packagePatterns = z.array(
  z.string().check(z.regex(/^[\w@*][\w@*./:+~-]*$/, 'expected a package name without a version; "*" matches any text')),
);

/** Downloads from a package registry, and nothing else there. */
export const registryRuleSchema = z.strictObject({
  registry: z.enum(REGISTRY_NAMES),
  /** In place of the address in the user's own settings. */
  url: z.optional(
    z
      .url({ protocol: /^https?$/, error: "expected an http or https URL" })
      .check(
        z.regex(/^https?:\/\/[^@?#]+$/, "expected a URL with no password or query; tokens come from your settings"),
      ),
  ),
  /** Only these packages. Without it, all. */
  allow: z.optional(packagePatterns),
  /** Never these packages, whatever any rule for this registry allows. */
  deny: z.optional(packagePatterns),
});

export type RegistryRule = z.output<typeof registryRuleSchema>;
