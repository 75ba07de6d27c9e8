import { BadArgument, messageOf } from "../errors.ts";
import type { Cause } from "../evidence/cause.ts";
import type { Question } from "../policy/actions.ts";

const LONGEST_NAME = 256;
const DEEPEST = 64;
/** Indenting a large input could multiply its size. */
const MOST_INDENTED = 64 * 1024;

/** A tool that the host application is about to call. */
export interface ToolCall extends Cause {
  tool: string;
  /** Its arguments, as JSON can hold them. They are copied at once: call the tool with these, unchanged. */
  input?: Record<string, unknown>;
  /** Withdraws the call if it is held, which denies it. */
  signal?: AbortSignal;
}

const refusal = (problem: string, fix: string) => new BadArgument("approval", problem, { fix });

/** JSON would show a Map or an Error as `{}` and NaN as null, and so a rule and a person would judge another call. */
function faithful(_key: string, value: unknown): unknown {
  const isOpaque = typeof value === "object" && !/^\[object (Object|Array|Null)]$/.test({}.toString.call(value));
  if (isOpaque || typeof value === "function" || (typeof value === "number" && !Number.isFinite(value))) {
    throw new Error(`it holds ${typeof value === "number" ? value : {}.toString.call(value)}`);
  }
  return value;
}

function isTooDeep(value: unknown, room: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return room === 0 || Object.values(value).some((inner) => isTooDeep(inner, room - 1));
}

function copy(input: unknown): Record<string, unknown> {
  try {
    const value = JSON.parse(JSON.stringify(input, faithful));
    if (isTooDeep(value, DEEPEST)) throw new Error(`it is nested more than ${DEEPEST} deep`);
    if (typeof value === "object" && value !== null && !Array.isArray(value)) return value;
    throw new Error("it is not an object");
  } catch (error) {
    throw refusal(`a tool's input cannot be judged: ${messageOf(error).split("\n")[0]}`, "Give a plain JSON object.");
  }
}

export function toolQuestion({ tool, input: given = {}, signal }: ToolCall): Question {
  if (typeof tool !== "string" || tool === "" || tool.length > LONGEST_NAME) {
    throw refusal(
      "a tool call names no tool",
      `Give { tool, input }, with a name of up to ${LONGEST_NAME} characters.`,
    );
  }
  const input = copy(given);
  return {
    actions: [{ kind: "tool", tool, input }],
    target: tool,
    shown: () => ({ tool, input: JSON.stringify(input, null, JSON.stringify(input).length > MOST_INDENTED ? 0 : 2) }),
    signal,
  };
}
