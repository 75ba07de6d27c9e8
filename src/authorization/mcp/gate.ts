/** One MCP server's gate, whatever carries its messages. */
import { messageOf } from "../../errors.ts";
import type { Recorder } from "../../evidence/events.ts";
import type { Authorize, McpAction, Question, Verdict } from "../../policy/actions.ts";
import { problemWithArguments } from "./arguments.ts";
import { Catalog, isToolName, type Standing } from "./catalog.ts";
import { isObject, type JsonObject, quoted } from "./json.ts";
import {
  CODE,
  failure,
  type Id,
  isRequest,
  type Message,
  metaOf,
  type Request,
  refusal,
  type Unreadable,
  withResult,
  write,
} from "./message.ts";
import { isNotificationOf, isRoutine, METHOD_PREFIX } from "./methods.ts";

const PROGRESS_MS = 2000;

export interface GateOptions {
  tenant: string;
  server: string;
  authorize: Authorize;
  /** Marks the run for what it reads with no decision. */
  observe(actions: McpAction[], target: string, parent?: number): void;
  record: Recorder;
}

/** How one message came, and how its sender is reached meanwhile. */
export interface Origin {
  /** Ids are the sender's own within this. */
  session?: string;
  parent?: number;
  /** The sender is outside the sandbox, so its `_meta`, with ids that differ from call to call, is not shown. */
  trusted?: boolean;
  /** Fires when the sender has gone. */
  signal?: AbortSignal;
  /** Sends it a notification. */
  notify?(text: string): void;
  /** Has the server list its tools, where the gate can ask it. */
  list?(): Promise<void>;
}

/** A refusal lacks a `reply` where none is due: for a notification, or a request that was withdrawn. */
export type Outcome =
  { allowed: true; seq?: number; listChanged?: boolean } | { allowed: false; reason: string; reply?: string };

export const LIST_CHANGED = write({ method: "notifications/tools/list_changed" });

const pretty = (value: unknown) => JSON.stringify(value, undefined, 2);

/** All else that the server will get. A progress token does nothing there, and differs from call to call. */
function besides(request: Request, { trusted }: Origin): Record<string, string> {
  const { name: _name, arguments: _input, _meta, ...rest } = request.params;
  const { progressToken: _token, ...meta } = metaOf(request);
  const all = { ...rest, ...(!trusted && Object.keys(meta).length > 0 && { _meta: meta }) };
  return Object.keys(all).length > 0 ? { "also sent": JSON.stringify(all) } : {};
}

export class McpGate {
  readonly catalog: Catalog;
  readonly #options: GateOptions;
  readonly #undecided = new Set<{ session?: string; id: Id; controller: AbortController }>();

  constructor(options: GateOptions) {
    this.#options = options;
    this.catalog = new Catalog(options.tenant, options.server, options.record);
  }

  /** Logs a refusal that is no rule's, and gives the words for it. */
  refuse(reason: string, parent?: number, tool?: string): string {
    this.#options.record({ type: "tool", decision: "deny", target: this.#target(tool), reason, parent });
    return `cofferdam refused ${this.#target(tool)}: ${reason}`;
  }

  /** Logs it, and gives the error that answers it or stands in for it. */
  reject({ id, code, problem }: Unreadable, from: "client" | "server", parent?: number): string {
    const text = this.refuse(`a message from the ${from} was not passed on: ${problem}`, parent);
    return failure(id, from === "client" ? code : CODE.internal, text);
  }

  #target(tool?: string): string {
    return `mcp:${this.#options.server}${tool === undefined ? "" : `/${tool}`}`;
  }

  /** Instructions, lists and notifications are the server's words as much as a result is. */
  observe(method: string, parent?: number): void {
    const { server, observe } = this.#options;
    const tool = METHOD_PREFIX + method;
    observe([{ kind: "mcp", server, tool, input: {}, definition: "same" }], this.#target(tool), parent);
  }

  /** Decides on a message from the client. */
  async admit(message: Message, origin: Origin): Promise<Outcome> {
    const { method, params } = message;
    if (isRequest(message)) {
      if (isRoutine(message)) {
        this.observe(message.method, origin.parent);
        return { allowed: true };
      }
      return this.decide(message, origin, (signal) =>
        method === "tools/call"
          ? this.#call(message, { ...origin, signal })
          : this.#other(message, { ...origin, signal }),
      );
    }
    if (method === "notifications/cancelled") this.withdraw(origin.session, params.requestId);
    if (method === undefined || isNotificationOf("client", method)) return { allowed: true };
    return {
      allowed: false,
      reason: this.refuse(`${quoted(method)} has no id, and is no notification`, origin.parent),
    };
  }

  /** Keeps a request where a cancellation finds it, for as long as `decision` takes. */
  async decide(
    request: Request,
    origin: Origin,
    decision: (signal: AbortSignal) => Promise<Outcome>,
  ): Promise<Outcome> {
    const entry = { session: origin.session, id: request.id, controller: new AbortController() };
    const withdraw = () => entry.controller.abort();
    const { signal } = entry.controller;
    if (origin.signal?.aborted) withdraw();
    origin.signal?.addEventListener("abort", withdraw);
    this.#undecided.add(entry);
    const { progressToken } = metaOf(request);
    let beats = 0;
    // Progress must rise, and the server's own is still to come.
    const beat = () => {
      const params = { progressToken, progress: ++beats / 1e6, message: "Held by cofferdam, until a person decides" };
      if (!signal.aborted) origin.notify?.(write({ method: "notifications/progress", params }));
    };
    const timer = ["string", "number"].includes(typeof progressToken) ? setInterval(beat, PROGRESS_MS) : undefined;
    try {
      const outcome = await decision(signal);
      return signal.aborted ? { allowed: false, reason: "it was withdrawn" } : outcome;
    } catch (error) {
      return this.#refused(request, `cofferdam could not decide on it: ${messageOf(error)}`);
    } finally {
      clearInterval(timer);
      this.#undecided.delete(entry);
      origin.signal?.removeEventListener("abort", withdraw);
    }
  }

  withdraw(session: string | undefined, id: unknown): void {
    for (const entry of this.#undecided) if (entry.session === session && entry.id === id) entry.controller.abort();
  }

  #refused(request: Request, reason: string): Outcome {
    return { allowed: false, reason, reply: refusal(request, reason) };
  }

  /** About a method, or with `definition` about a tool. `more` is shown beside its arguments. */
  question(
    action: Pick<McpAction, "tool" | "input"> & Partial<McpAction>,
    more: () => Record<string, string>,
  ): Question {
    const { server } = this.#options;
    const { tool, input } = action;
    return {
      actions: [{ kind: "mcp", server, definition: "same", ...action }],
      target: this.#target(tool),
      shown: () => ({ server, tool, arguments: pretty(input), ...more() }),
    };
  }

  async ask(question: Question, { parent, signal }: Origin): Promise<Verdict> {
    const verdict = await this.#options.authorize({ ...question, parent, signal });
    return verdict.allowed
      ? verdict
      : { ...verdict, reason: `cofferdam refused ${question.target}: ${verdict.reason}` };
  }

  /** What `admit` would ask about a message from inside the sandbox, as things stand. */
  foresee(message: Message): Question | undefined {
    if (!isRequest(message) || isRoutine(message)) return undefined;
    if (message.method !== "tools/call") return this.#aboutMethod(message, {});
    const { name, arguments: input } = message.params;
    const standing = isToolName(name) && isObject(input ?? {}) && this.catalog.standingOf(name);
    return standing ? this.#aboutCall(message, {}, standing) : undefined;
  }

  #aboutMethod(request: Request, origin: Origin): Question {
    const { _meta, ...input } = request.params;
    const more = () => besides({ ...request, params: { _meta } }, origin);
    return this.question({ tool: METHOD_PREFIX + request.method, input }, more);
  }

  #aboutCall(request: Request, origin: Origin, { state, changes }: Standing, onShown?: () => void): Question {
    const { name, arguments: input } = request.params;
    return this.question({ tool: String(name), input: Object(input), definition: state }, () => {
      onShown?.();
      return { ...besides(request, origin), ...changes };
    });
  }

  async #other(request: Request, origin: Origin): Promise<Outcome> {
    const { allowed, reason, seq } = await this.ask(this.#aboutMethod(request, origin), origin);
    return allowed ? { allowed, seq } : this.#refused(request, reason);
  }

  async #call(request: Request, origin: Origin): Promise<Outcome> {
    const { catalog } = this;
    const { name } = request.params;
    const input = request.params.arguments ?? {};
    if (!isToolName(name) || !isObject(input)) {
      const reason = this.refuse("a call needs a tool's name, and its arguments as an object", origin.parent);
      return { allowed: false, reason, reply: failure(request.id, CODE.params, reason) };
    }
    const refuse = (reason: string, parent = origin.parent) =>
      this.#refused(request, this.refuse(reason, parent, name));
    if (!catalog.isFresh(name)) await origin.list?.();
    if (origin.signal?.aborted) return refuse("it was withdrawn");
    const standing = catalog.standingOf(name);
    if (!standing) return refuse("the server has not listed this tool in this run. Call one that tools/list gives");
    const problem = problemWithArguments(input, standing.definition.inputSchema);
    if (problem) return refuse(problem);

    let held = false;
    const question = this.#aboutCall(request, origin, standing, () => {
      held = true;
    });
    const { allowed, reason, seq } = await this.ask(question, origin);
    if (!allowed) return this.#refused(request, reason);
    if (standing.state === "changed" && !held) return refuse("only a person can accept its changed definition", seq);
    if (held && !catalog.isFresh(name)) await origin.list?.();
    if (!catalog.isStill(name, standing)) return refuse("it changed while the call was held. Call it again", seq);
    return { allowed, seq, listChanged: standing.state !== "same" && catalog.accept(name, standing, seq) };
  }

  /**
   * What the client may see of a message from the server, if anything. A list is known by its shape, not by its id:
   * clients differ on which ids are equal.
   */
  screen(message: Message, parent?: number): Message | undefined {
    const { id, method, result } = message;
    if (method === "notifications/tools/list_changed") this.catalog.epoch++;
    if (method !== undefined && id === undefined && !isNotificationOf("server", method)) {
      return void this.refuse(`the server's ${quoted(method)} has no id, and is no notification`, parent);
    }
    if (!Array.isArray(result?.tools)) return message;
    const given: unknown[] = result.tools;
    const tools = this.catalog.take(given, parent);
    if (given.every((tool, index) => tool === tools[index])) return message;
    const uncached: JsonObject = "ttlMs" in result ? { ttlMs: 0 } : {};
    return withResult(message, { ...result, tools, ...uncached });
  }
}
