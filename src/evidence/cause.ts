/** What a caller says led to a step. It is checked before it is logged. */
import { hash } from "node:crypto";
import { BadArgument } from "../errors.ts";
import type { EventInput } from "./events.ts";
import type { EventLog } from "./log.ts";

const LONGEST = { text: 4096, source: 512, tool: 256 };
const TRACEPARENT = /^(?!ff)([\da-f]{2})-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(-.*)?$/;

export interface Origin {
  /** The message or document that led to it, and where that came from. The log keeps its first 4,096 characters. */
  trigger?: string | { source?: string; text?: string };
  /** A W3C `traceparent`. Exported spans join that trace. */
  traceparent?: string;
}

export interface Cause extends Origin {
  /** The `seq` of the event that led to it, such as a tool call. */
  parent?: number;
}

/** A link of the chain that happens outside the sandbox. With `tool` it is a tool call, and otherwise a task. */
export interface Step extends Cause {
  tool?: string;
}

/** Throws if one of the texts holds a real credential. */
type SecretGuard = (texts: readonly string[]) => void;

const refusal = (problem: string, fix: string) => new BadArgument("run", problem, { fix });

export function parseTraceparent(text: unknown): { trace: string; span: string; flags: string } | undefined {
  const [, version, trace, span, flags, more] = (typeof text === "string" && TRACEPARENT.exec(text.trim())) || [];
  // A later version may add fields, which version 00 may not.
  return trace && span && flags && !(version === "00" && more) ? { trace, span, flags } : undefined;
}

export function checkTraceparent(text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  const context = parseTraceparent(text);
  if (context) return `00-${context.trace}-${context.span}-${context.flags}`;
  throw refusal("the traceparent is not valid", "Write 00-TRACE-SPAN-01, with 32 and 16 hex digits in lower case.");
}

function loggedTrigger(trigger: NonNullable<Origin["trigger"]>, refuseSecrets: SecretGuard): object {
  const { source, text, ...others } = typeof trigger === "string" ? { text: trigger, source: undefined } : trigger;
  const given = [source, text].filter((value) => value !== undefined);
  if (given.length === 0 || given.some((value) => typeof value !== "string") || Object.keys(others).length > 0) {
    throw refusal("the trigger is not valid", "Give a string, or { source, text } with strings.");
  }
  try {
    refuseSecrets(given);
  } catch {
    // Whoever wrote the document must not be able to stop the step by that, nor to put a credential in the log.
    return { withheld: "it holds the real value of a credential" };
  }
  const whole = text && text.length > LONGEST.text && { length: text.length, sha256: hash("sha256", text) };
  return { source: source?.slice(0, LONGEST.source), text: text?.slice(0, LONGEST.text), ...whole };
}

/** The fields of the step's event. */
export function causeOf(cause: Cause, log: EventLog, refuseSecrets: SecretGuard) {
  const { parent = log.root, trigger, traceparent } = cause;
  if (!Number.isInteger(parent) || parent < 1 || parent > log.seq) {
    throw refusal("the parent is no event of this run", `Give the seq of one, from 1 to ${log.seq}.`);
  }
  return {
    parent,
    trigger: trigger === undefined || trigger === null ? undefined : loggedTrigger(trigger, refuseSecrets),
    traceparent: checkTraceparent(traceparent),
  };
}

export function stepEvent({ tool, ...cause }: Step, log: EventLog, refuseSecrets: SecretGuard): EventInput {
  if (tool !== undefined && (typeof tool !== "string" || tool === "" || tool.length > LONGEST.tool)) {
    throw refusal("the step's tool is not valid", `Give a name of up to ${LONGEST.tool} characters.`);
  }
  refuseSecrets([tool ?? ""]);
  return { type: tool ? "tool" : "task", target: tool, ...causeOf(cause, log, refuseSecrets) };
}
