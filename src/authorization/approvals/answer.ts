import { BadArgument, CofferdamError } from "../../errors.ts";
import { parseDuration } from "../../policy/units.ts";
import { printable } from "../../text.ts";
import type { ApprovalAnswer } from "./types.ts";

const MOST = { uses: 1_000_000, span: 86_400_000, words: 500 };
const KEYS = ["approved", "by", "reason", "uses", "for"];

/** An answer that has been checked. `span` is in milliseconds. */
export interface Answer {
  approved: boolean;
  by?: string;
  reason?: string;
  uses?: number;
  span?: number;
}

const refusal = (problem: string, fix: string) => new BadArgument("approval", problem, { fix });

function words(name: string, text: unknown): string | undefined {
  if (text === undefined || text === "") return undefined;
  if (typeof text === "string" && text.length <= MOST.words) return printable(text);
  throw refusal(`"${name}" is not a short text`, `Give up to ${MOST.words} characters.`);
}

/** Only `approved: true` approves: a callback's `"no"` is truthy, and a misspelt limit would leave a grant too wide. */
export function checkAnswer(answer: ApprovalAnswer): Answer {
  if (typeof answer?.approved !== "boolean") {
    throw refusal("the answer neither approves nor denies", "Give true, false, or { approved: true }.");
  }
  const unknown = Object.keys(answer).find((key) => !KEYS.includes(key));
  if (unknown !== undefined) {
    throw refusal(`an answer has no "${printable(unknown.slice(0, 50))}"`, `Use: ${KEYS.join(", ")}`);
  }
  const { approved, uses } = answer;
  if (uses !== undefined && !(Number.isInteger(uses) && uses >= 1 && uses <= MOST.uses)) {
    throw refusal("the number of uses is not valid", `Give a whole number from 1 to ${MOST.uses}.`);
  }
  const span = typeof answer.for === "string" ? parseDuration(answer.for) : answer.for;
  if (answer.for !== undefined && !(typeof span === "number" && span > 0 && span <= MOST.span)) {
    throw refusal("the grant's duration is not valid", "Give one of up to 24h, with its unit, such as 10m.");
  }
  return { approved, by: words("by", answer.by), reason: words("reason", answer.reason), uses, span };
}

/** A shorter one could come to name an action that was held after the person looked. */
const SHORTEST_PREFIX = 4;

/** The one id that `reference` is, or begins. */
export function findId(reference: string, ids: Iterable<string>): string | undefined {
  if (typeof reference !== "string" || reference.length < SHORTEST_PREFIX) {
    throw refusal("that is too short to name a held action", `Give at least ${SHORTEST_PREFIX} characters of its id.`);
  }
  const [id, other] = [...ids].filter((candidate) => candidate.startsWith(reference.toLowerCase()));
  if (other === undefined) return id;
  throw refusal(`${reference} begins more than one id`, `Give more of it, such as ${id} or ${other}.`);
}

export function notHeld(reference: string, outcome?: string): CofferdamError {
  const why = outcome ?? "its run has ended, or the id is wrong";
  return new CofferdamError(
    "approval",
    `${printable(reference.slice(0, 64))} is not held (${why}), so this answer did nothing`,
    { fix: "See what is held: cofferdam approvals" },
  );
}
