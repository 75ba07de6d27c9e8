/** The pieces that each part of the policy's schema is made of. */
import * as z from "zod/mini";
import { CofferdamError } from "../errors.ts";
import { DURATION_PATTERN, parseDuration } from "./units.ts";

/** Such a name becomes a directory's, or a segment of an identity's subject. */
export const NAME = /^[A-Za-z0-9][\w.-]{0,62}$/;
export const NO_NAME =
  "is no valid name\nUse up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit.";

/** The description goes into policy.schema.json. */
export function described<Schema extends z.ZodMiniType>(description: string, schema: Schema): Schema {
  z.globalRegistry.add(schema, { description });
  return schema;
}

/** A key that may be left out. */
export const key = <Schema extends z.ZodMiniType>(description: string, schema: Schema) =>
  described(description, z.optional(schema));

/** As milliseconds. `endless` is the word, if any, that stands for `Infinity`. */
export function duration(error: string, endless?: string) {
  const pattern = endless ? new RegExp(`^${endless}$|${DURATION_PATTERN.source}`) : DURATION_PATTERN;
  return z.pipe(
    z.string(error).check(z.regex(pattern, error)),
    z.transform((text) => parseDuration(text) ?? Infinity),
  );
}

/** Follows a schema with a parser of ours, whose refusal becomes an issue at that place in the policy. */
export function parsed<Schema extends z.ZodMiniType, Output>(
  schema: Schema,
  parse: (value: z.output<Schema>) => Output,
) {
  return z.pipe(
    schema,
    z.transform((input: z.output<Schema>, context) => {
      try {
        return parse(input);
      } catch (error) {
        if (!(error instanceof CofferdamError)) throw error;
        context.issues.push({ code: "custom", message: error.message, input });
        return z.NEVER;
      }
    }),
  );
}
