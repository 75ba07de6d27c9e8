import * as z from "zod/mini";

const fields = z.strictObject({});

/** The value of a policy's `mcp` key. */
export const mcpSchema = z.prefault(fields, {});
export type McpInput = z.input<typeof fields>;
export type McpPolicy = z.output<typeof mcpSchema>;
