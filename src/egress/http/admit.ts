/** Puts a request that the egress rules open to the decision point, and then to its protocol's gate. */
import type { Action, Ruling } from "../../policy/actions.ts";
import { methodsOf } from "../../policy/egress/match.ts";
import type { Admission, HttpRequest } from "../../policy/ports.ts";
import type { Context } from "../context.ts";
import { Refused } from "../refusal.ts";
import { showRequest } from "./shown.ts";
import type { Transfer } from "./transfer.ts";

export async function admit(
  { authorization, caps }: Context,
  transfer: Transfer,
  request: HttpRequest,
  prior: Ruling,
): Promise<Admission & { reason: string }> {
  const { body, exchange, facts } = transfer;
  const action: Action = {
    kind: "http",
    host: request.host,
    port: request.port,
    methods: methodsOf(request),
    path: request.path,
  };
  if (action.methods.length > 1) facts.methods = action.methods.slice(0, 8).map((method) => method.slice(0, 20));
  const { allowed, reason, seq } = await authorization.authorize({
    actions: [action],
    prior,
    target: facts.target,
    parent: facts.parent,
    logsOutcome: true,
    shown: async () => showRequest(request, await body.read(caps.shownBody, { patience: caps.shownBodyTime })),
    carries: async () => authorization.carriedBy(request, await body.read(caps.shownBody)),
    get event() {
      return { ...facts, type: "egress" as const, actions: undefined };
    },
    get signal() {
      return transfer.signal;
    },
  });
  facts.parent = seq;
  if (!allowed) throw new Refused({ reason });
  if (!transfer.over && (request.hasBody || exchange.upgrade)) {
    const cut = (why: string) => {
      if (exchange.upgrade || !exchange.body.readableEnded)
        transfer.fail(new Refused({ reason: `it was cut, since ${why}` }));
    };
    exchange.onClose(authorization.whileAllowed(action, prior, cut));
  }

  const gate = authorization.gateFor(request);
  if (!gate) return { reason };
  const read = (limit: number, enough?: (bytes: Buffer) => boolean) => body.read(limit, { enough });
  const begin = (headers: Record<string, string>) => transfer.begin(headers);
  const admission = await gate({ request, parent: seq, signal: transfer.signal, read, begin });
  facts.parent = admission.parent ?? seq;
  return { ...admission, reason };
}
