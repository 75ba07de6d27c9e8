import * as z from "zod/mini";
import { duration } from "../fields.ts";

/** A duration such as `30s`, as milliseconds. */
export const durationSchema = duration("expected a duration such as 30s");

export const commandSchema = z.strictObject({
  /** The program and its arguments. No shell reads them. */
  command: z.array(z.string(), 'expected a list such as ["gh", "auth", "token"]; no shell splits a line').check(
    z.refine(
      // A relative path would name a file that a sandbox may have written, and the host would run it.
      ([program = ""]) => /^(?:[^/\s]+|~?\/.+)$/.test(program),
      "the first word must be a program on PATH or an absolute path, and each argument a word of its own",
    ),
  ),
  /** By default, 30 seconds. */
  timeout: z.optional(durationSchema),
});

/** The message never repeats the text, which may be the secret itself. */
export const secretSchema = z.union([
  z.string().check(z.regex(/^(?:env:[A-Za-z_]\w*|file:.+)$/, "expected env:NAME, file:PATH or { command: [...] }")),
  commandSchema,
]);

/** Where on the host a secret is read: `env:NAME`, `file:PATH`, or what a command prints. */
export type SecretSource = z.output<typeof secretSchema>;

/** The path of a `file:` source. */
export function fileOf(source: SecretSource | undefined): string | undefined {
  return typeof source === "string" && source.startsWith("file:") ? source.slice("file:".length) : undefined;
}

export function absoluteSource(source: SecretSource, resolvePath: (path: string) => string): SecretSource {
  if (typeof source === "string") {
    const file = fileOf(source);
    return file === undefined ? source : `file:${resolvePath(file)}`;
  }
  const [program = "", ...words] = source.command;
  return { ...source, command: [program.includes("/") ? resolvePath(program) : program, ...words] };
}
