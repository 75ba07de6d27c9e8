/** What Claude Code, Codex and Gemini CLI write to a hook. The three agree on these fields. */
import { CofferdamError } from "../../errors.ts";
import type { Question } from "../../policy/actions.ts";
import { printable } from "../../text.ts";
import { type ToolCall, toolQuestion } from "../tool-call.ts";

export const LARGEST_PAYLOAD = 3 * 1024 ** 2;
/** Where a hook inside a sandbox reaches its gateway. No such name can exist outside. */
export const HOOK_HOST = "hook.cofferdam.invalid";

const MOMENTS = new Map<unknown, HookPayload["moment"]>([
  ["PreToolUse", "before"],
  ["BeforeTool", "before"],
  ["PostToolUse", "after"],
  ["PostToolUseFailure", "after"],
  ["AfterTool", "after"],
  ["SessionEnd", "end"],
]);

export interface HookPayload {
  moment: "before" | "after" | "end";
  session: string;
  cwd?: string;
  call: Pick<ToolCall, "tool" | "input">;
}

function refusal(problem: string): CofferdamError {
  const fix = "Set this command as an agent CLI's PreToolUse hook (BeforeTool in Gemini CLI).";
  return new CofferdamError("approval", `the hook's input ${problem}`, { fix });
}

export function parsePayload(bytes: Buffer): HookPayload {
  let fields: Record<string, unknown>;
  try {
    fields = Object(JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes)));
  } catch {
    // The parser's message would quote the input, which may hold a secret.
    throw refusal("is not JSON in UTF-8");
  }
  const { hook_event_name: name = "PreToolUse", session_id, cwd, tool_name: tool, tool_input: input } = fields;
  const moment = MOMENTS.get(name);
  if (!moment) throw refusal(`is for ${printable(JSON.stringify(name).slice(0, 50))}, which is no event of a tool`);
  // With no input, a rule against some arguments would pass the call.
  if (moment === "before" && (typeof tool !== "string" || !input)) throw refusal("lacks tool_name or tool_input");
  const text = (value: unknown) => (typeof value === "string" ? value : undefined);
  return { moment, session: text(session_id) ?? "", cwd: text(cwd), call: { tool, input } as HookPayload["call"] };
}

/** The same command does something else in another directory, so that is part of what a person approves. */
export function hookQuestion({ call, cwd }: HookPayload, from: "host" | "sandbox", signal: AbortSignal): Question {
  const question = toolQuestion({ ...call, signal });
  const source = from === "host" ? "an agent's hook on the host" : "a hook inside the sandbox, on the workload's word";
  return {
    ...question,
    shown: async () => ({ from: source, ...(cwd && { directory: cwd }), ...(await question.shown()) }),
    event: { hook: from },
  };
}
