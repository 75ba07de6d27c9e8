/** A policy's decisions with nothing running, made by the code that a run's gateway and gates use. */
import { createDecider, type Decider, type Mark } from "../../authorization/decider.ts";
import { Access } from "../../egress/access.ts";
import type { Action, ConnectAction, HttpAction, Ruling } from "../../policy/actions.ts";
import { requireApart } from "../../policy/domains.ts";
import type { HttpRequest } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";

/** Without the query and the headers, which no rule sees but for the methods that they name. */
export function requestOf({ host, port, path, methods: [method = "GET", ...others] }: HttpAction): HttpRequest {
  const headers = {
    host,
    ...(method === "WEBSOCKET" && { "sec-websocket-key": "" }),
    ...(others.length > 0 && { "x-http-method-override": others.join() }),
  };
  const sent = method === "WEBSOCKET" ? "GET" : method;
  return { host, port, secure: port !== 80, method: sent, path, search: "", headers, hasBody: false };
}

export class Judge {
  readonly access: Access;
  readonly decider: Decider;

  private constructor(access: Access, decider: Decider) {
    this.access = access;
    this.decider = decider;
  }

  /** It refuses what a run's start would. */
  static async create(policy: Policy, run: string, marks: readonly Mark[] = []): Promise<Judge> {
    const decider = await createDecider(policy, run, marks);
    const access = await Access.create(policy.egress);
    requireApart(policy, { registries: access.registries });
    return new Judge(access, decider);
  }

  #prior(action: HttpAction | ConnectAction): Ruling {
    const { host, port } = action;
    const { effect, reason } =
      action.kind === "http" ? this.access.decideRequest(requestOf(action)) : this.access.decideTunnel({ host, port });
    return { effect, reason };
  }

  /** Every ruling on one of the actions that happen `together`. */
  rulings(action: Action, together: readonly Action[]): Ruling[] {
    const prior = action.kind === "http" || action.kind === "connect" ? this.#prior(action) : undefined;
    // What the egress rules refuse never gets to the decision point.
    return prior?.effect === "deny" ? [prior] : this.decider.explain(action, prior, together);
  }
}
