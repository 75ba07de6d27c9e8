/** What a wrapped server asks of its client, which is outside the sandbox: a model's answer, a person's, or its roots. */
import type { McpGate, Origin, Outcome } from "./gate.ts";
import { isObject } from "./json.ts";
import { CODE, failure, isRequest, type Message, readMessage, write } from "./message.ts";
import { isRoutineForClient, METHOD_PREFIX } from "./methods.ts";

/** The requests that a message is or holds, each as a message's text. */
export function requestsIn(message: Message): string[] {
  if (isRequest(message)) return [message.text];
  const { params, result, error } = message;
  // Revision 2026-07-28 puts them in results and in a task's state, and the one before it puts some in an error.
  const embedded = Object.values(Object((result ?? params).inputRequests));
  const urls = Object.values(Object(Object(error?.data).elicitations));
  return [...embedded, ...urls.map((url) => ({ method: "elicitation/create", params: url }))].map((request) =>
    write({ ...Object(request), id: 0 }),
  );
}

/** Decides on each like a call. A refusal's `reply` answers the message, or stands in for it. */
export function admitRequests(gate: McpGate, message: Message, requests: string[], origin: Origin): Promise<Outcome> {
  const refused = (reason: string): Outcome => ({
    allowed: false,
    reason,
    reply: message.id === undefined ? undefined : failure(message.id, CODE.refused, reason),
  });
  return gate.decide({ ...message, id: message.id ?? "", method: "" }, origin, async (signal) => {
    for (const text of requests) {
      // What rules decide on is read as exactly as a client's call.
      const request = readMessage(text, "client");
      if ("problem" in request || !isRequest(request)) {
        const problem = "problem" in request ? request.problem : "it has no method";
        return refused(gate.refuse(`a request from the server was not passed on: ${problem}`, origin.parent));
      }
      if (isRoutineForClient(request.method)) continue;
      const action = { tool: METHOD_PREFIX + request.method, input: request.params };
      const more = () => ({ direction: "from the server to its client" });
      const { allowed, reason } = await gate.ask(gate.question(action, more), { ...origin, signal });
      if (!allowed) return refused(reason);
    }
    return { allowed: true };
  });
}

const hasRoots = (answer: unknown): answer is { roots: unknown[] } => isObject(answer) && Array.isArray(answer.roots);

/** A client's other directories are none of the server's business, and are not there to be opened. */
export function withVisibleRoots(
  { id, method, params, result, text }: Message,
  isVisible: (uri: string) => boolean,
): string {
  const visible = (answer: unknown) =>
    hasRoots(answer)
      ? { ...answer, roots: answer.roots.filter((root) => isVisible(String(Object(root).uri))) }
      : answer;
  if (hasRoots(result)) return write({ id, result: visible(result) });
  const answers = Object.entries(Object(params.inputResponses));
  if (!answers.some(([, answer]) => hasRoots(answer))) return text;
  const inputResponses = Object.fromEntries(answers.map(([key, answer]) => [key, visible(answer)]));
  return write({ id, method, params: { ...params, inputResponses } });
}
