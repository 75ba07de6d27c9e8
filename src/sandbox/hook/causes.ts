/** Makes a tool call that a hook reports from inside the cause of the programs that its agent starts next. */
import { HOOK_HOST } from "../../authorization/hook/payload.ts";
import type { Recorder, RunEvent } from "../../evidence/events.ts";
import type { EventLog } from "../../evidence/log.ts";
import { Recent } from "../../recent.ts";

const MOST_KEPT = 4096;
/** What stands between an agent and the gateway: the hook's shell and its client. */
const GO_BETWEEN = /(^|\/)(sh|bash|dash|ash|zsh|busybox|env|timeout|curl|wget)$/;

function isGoBetween({ type, target, program, argv }: RunEvent): boolean {
  if (type === "dns") return target === HOOK_HOST;
  if (type !== "exec" || typeof program !== "string") return false;
  return GO_BETWEEN.test(program) || (Array.isArray(argv) && argv.slice(1, 3).includes("hook"));
}

export class HookCauses {
  /** Each event that is passed over on the way up to an agent, with its parent. */
  readonly #passed = new Recent<number, number>(MOST_KEPT);
  /** By an agent's `exec` event, the call that it is acting on. */
  readonly #calls = new Recent<number, number>(MOST_KEPT);

  constructor(log: EventLog) {
    log.listen({ event: (event) => void (isGoBetween(event) && this.#passed.set(event.seq, event.parent)) });
  }

  /** The `exec` event of the program whose hook made a request. One call is never the cause of the next. */
  agentOf(request: number): number {
    let seq = request;
    for (let up = this.#passed.get(seq); up !== undefined && up < seq; up = this.#passed.get(seq)) seq = up;
    return seq;
  }

  /** Without `call`, it acts on none. */
  act(agent: number, call?: number): void {
    this.#calls.delete(agent);
    if (call === undefined || agent === 1) return;
    this.#calls.set(agent, call);
    this.#passed.set(call, agent);
  }

  /** For the programs that are seen to start. */
  attributing(record: Recorder): Recorder {
    return (event) => {
      const call = event.type === "exec" && this.#calls.get(event.parent ?? 1);
      return record(call ? { ...event, parent: call } : event);
    };
  }
}
