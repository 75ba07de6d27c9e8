import * as z from "zod/mini";
import { policySchema } from "./schema.ts";

/** The text of policy.schema.json: a policy as it is written, for editors and other validators. */
export function policyJsonSchema(): string {
  const schema = z.toJSONSchema(policySchema, { io: "input", target: "draft-7" });
  return `${JSON.stringify({ title: "Cofferdam policy", ...schema }, null, 2)}\n`;
}
