/** Serves the hook of an agent CLI that runs inside the sandbox, at a name that the gateway answers itself. */
import { messageOf } from "../../errors.ts";
import type { Recorder } from "../../evidence/events.ts";
import type { Question } from "../../policy/actions.ts";
import type { EgressPolicy } from "../../policy/egress/index.ts";
import type { Admission, AuthorizationPort, GatedRequest } from "../../policy/ports.ts";
import { HOOK_HOST, hookQuestion, LARGEST_PAYLOAD, parsePayload } from "./payload.ts";

const reply = (status: number, body = ""): Admission => ({
  reply: { status, headers: { "content-type": "text/plain; charset=utf-8" }, body },
});

interface Context {
  record: Recorder;
  causes: { agentOf(request: number): number; act(agent: number, call?: number): void };
}

/** Gives the gateway its rules and its way to authorization. */
export function withHook(
  egress: EgressPolicy,
  authorization: AuthorizationPort,
  { record, causes }: Context,
): { policy: EgressPolicy; authorization: AuthorizationPort } {
  async function gate({ read, signal, parent: request = 1 }: GatedRequest): Promise<Admission> {
    const parent = causes.agentOf(request);
    const bytes = await read(LARGEST_PAYLOAD);
    let question: Question | undefined;
    try {
      const payload = parsePayload(bytes);
      if (payload.moment === "before") question = hookQuestion(payload, "sandbox", signal);
    } catch (error) {
      const [reason] = messageOf(error).split("\n");
      record({ type: "tool", parent, decision: "deny", target: HOOK_HOST, reason, hook: "sandbox" });
      return reply(400, `${messageOf(error)}\n`);
    }
    causes.act(parent);
    if (!question) return reply(200);
    const { allowed, reason, seq } = await authorization.authorize({ ...question, parent });
    if (!allowed) return reply(403, `this tool call is denied: ${reason}\n`);
    causes.act(parent, seq);
    return reply(200);
  }

  // Nothing leaves by this name, so rules on sending data out do not apply to the request, only to the call in it.
  const isOurs = (subject: object) => "host" in subject && subject.host === HOOK_HOST;
  return {
    policy: { ...egress, allow: [...egress.allow, { host: HOOK_HOST, port: 80 }] },
    authorization: {
      ...authorization,
      authorize: (question) =>
        question.actions[0].kind === "http" && isOurs(question.actions[0])
          ? { allowed: true, reason: "it is the hook's", seq: question.parent }
          : authorization.authorize(question),
      whileAllowed: (action, ...rest) =>
        action.kind === "http" && isOurs(action) ? () => {} : authorization.whileAllowed(action, ...rest),
      gateFor: (request) => (isOurs(request) ? gate : authorization.gateFor(request)),
    },
  };
}
