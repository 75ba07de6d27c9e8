/** Serves the hook of an agent CLI that runs inside the sandbox, at a name that the gateway answers itself. */
import { messageOf } from "../../errors.ts";
import type { Recorder } from "../../evidence/events.ts";
import type { Question } from "../../policy/actions.ts";
import type { EgressPolicy } from "../../policy/egress/index.ts";
import type { Admission, AuthorizationPort, GatedRequest } from "../../policy/ports.ts";
import { HOOK_HOST, type HookPayload, hookQuestion, LARGEST_PAYLOAD, parsePayload } from "./payload.ts";

const reply = (status: number, body = ""): Admission => ({
  reply: { status, headers: { "content-type": "text/plain; charset=utf-8" }, body },
});

/** Gives the gateway its rules and its way to authorization. `log.parent` is the cause of events that name none. */
export function withHook(
  egress: EgressPolicy,
  authorization: AuthorizationPort,
  log: { parent: number; record: Recorder },
): { policy: EgressPolicy; authorization: AuthorizationPort } {
  let latest: { call: number; program: number } | undefined;
  /** One call is not the cause of the next: the program that makes both is. */
  const program = () => (latest && latest.call === log.parent ? latest.program : log.parent);

  async function gate({ read, signal }: GatedRequest): Promise<Admission> {
    const bytes = await read(LARGEST_PAYLOAD);
    let payload: HookPayload;
    let question: Question | undefined;
    try {
      payload = parsePayload(bytes);
      if (payload.moment === "before") question = hookQuestion(payload, "sandbox", signal);
    } catch (error) {
      const [reason] = messageOf(error).split("\n");
      log.record({ type: "tool", decision: "deny", target: HOOK_HOST, reason, hook: "sandbox" });
      return reply(400, `${messageOf(error)}\n`);
    }
    log.parent = program();
    if (!question) return reply(200);
    const { allowed, reason, seq } = await authorization.authorize({ ...question, parent: log.parent });
    if (!allowed) return reply(403, `this tool call is denied: ${reason}\n`);
    // While several programs run, nothing is put down to any one of them.
    if (seq !== undefined && program() !== 1) {
      latest = { call: seq, program: program() };
      log.parent = seq;
    }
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
