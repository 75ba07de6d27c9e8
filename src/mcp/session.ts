/** One client's sandbox. It starts on first use, and is never replaced. */
import { CofferdamError, messageOf } from "../errors.ts";
import { parseTraceparent } from "../evidence/cause.ts";
import type { Policy } from "../policy/types.ts";
import { GATE, type Sandbox } from "../sandbox/sandbox.ts";
import { Jobs } from "./jobs.ts";
import { describeEnd, describeHeld, Refusals } from "./notices.ts";
import { mayRuleOnCalls, SERVER } from "./rules.ts";

export interface Call {
  box: Sandbox;
  /** The call's event in the log. */
  parent: number;
  signal: AbortSignal;
}

interface Request {
  tool: string;
  input: Record<string, unknown>;
  signal: AbortSignal;
  traceparent?: unknown;
}

/** Either `value` or `error`. */
export interface Outcome<T> {
  value?: T;
  error?: string;
  notices: string[];
}

/** They start nothing, and so still work once the sandbox has ended. */
const LOOKING_BACK = ["diff", "read_output"];

export class Session {
  readonly policy: Policy;
  readonly jobs = new Jobs();
  box: Sandbox | undefined;
  /** Hears how many calls are open, whenever that changes. */
  onActivity: (open: number) => void = () => {};
  readonly #create: () => Promise<Sandbox>;
  #starting: Promise<{ box: Sandbox; refusals: Refusals }> | undefined;
  #news: string[] = [];
  #turn: Promise<unknown> = Promise.resolve();
  #open = 0;
  #closed = false;

  constructor(policy: Policy, create: () => Promise<Sandbox>) {
    this.policy = policy;
    this.#create = create;
  }

  async call<T>(request: Request, action: (call: Call) => Promise<T>): Promise<Outcome<T>> {
    this.onActivity(++this.#open);
    try {
      const { box, refusals } = await this.#start();
      let step: number | undefined;
      let outcome: Omit<Outcome<T>, "notices">;
      try {
        const { tool, signal, traceparent } = request;
        if (!LOOKING_BACK.includes(tool) || !box[GATE].isOver()) {
          step = await box.step({ tool, traceparent: parseTraceparent(traceparent) && String(traceparent) });
          refusals.open(step);
        }
        await this.#authorize(box, request, step);
        signal.throwIfAborted();
        outcome = { value: await action({ box, parent: step ?? 1, signal }) };
      } catch (error) {
        outcome = { error: messageOf(error) };
      }
      // A cancelled call's result is never sent, so what it would have said waits for the next.
      const notices = [...this.#news.splice(0), ...refusals.take(step)];
      if (request.signal.aborted) this.#news = notices.slice(0, 20);
      return { ...outcome, notices: [...notices, ...(await this.#state(box))] };
    } catch (error) {
      return { error: `There is no sandbox, so nothing was done. Tell the person: ${messageOf(error)}`, notices: [] };
    } finally {
      this.onActivity(--this.#open);
    }
  }

  /** Models call tools in parallel, and of two edits to one file the first would be lost. */
  inTurn<T>(action: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(action);
    this.#turn = result.catch(() => {});
    return result;
  }

  /** Unapplied work is kept. */
  async close(): Promise<void> {
    this.#closed = true;
    await (await this.#starting?.catch(() => undefined))?.box.close();
  }

  /** A start that failed ran nothing, so the next call may try again. */
  #start() {
    if (this.#closed && !this.#starting) throw new CofferdamError("run", "the session has been closed");
    this.#starting ??= this.#create().then(
      (box) => {
        this.box = box;
        this.#news.push(
          `A new sandbox has started, as run ${box.id}, in ${box.workspace}. Its changes stay private until the ` +
            `person runs: cofferdam apply ${box.id}`,
        );
        return { box, refusals: new Refusals(box.id) };
      },
      (error) => {
        this.#starting = undefined;
        throw error;
      },
    );
    return this.#starting;
  }

  async #authorize(box: Sandbox, { tool, input, signal }: Request, parent: number | undefined): Promise<void> {
    if (!mayRuleOnCalls(this.policy)) return;
    if (parent === undefined) throw new CofferdamError("run", "the policy can no longer decide on calls");
    const { allowed, reason } = await box[GATE].authorize({
      actions: [{ kind: "mcp", server: SERVER, tool, input, definition: "same" }],
      target: `${SERVER}/${tool}`,
      shown: () => ({ server: SERVER, tool, input: JSON.stringify(input, null, 2) }),
      parent,
      signal,
    });
    if (!allowed) throw new CofferdamError("approval", `the call was denied: ${reason}`);
  }

  async #state(box: Sandbox): Promise<string[]> {
    if (box[GATE].isOver()) return [describeEnd(await box.ended)];
    if (box.paused) return [`The sandbox is paused. Tell the person, who can resume or kill run ${box.id}.`];
    return describeHeld(box);
  }
}
