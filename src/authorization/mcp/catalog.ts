/** What one server lists in this run, held against what was accepted from it. */
import type { Recorder } from "../../evidence/events.ts";
import type { McpAction } from "../../policy/actions.ts";
import { canonicalJson, isObject, type JsonObject, miscased } from "./json.ts";
import { METHOD_PREFIX } from "./methods.ts";
import { MOST_PINNED, type Pin, Pins } from "./pins.ts";

const WITHHELD =
  "[cofferdam: the server has changed this tool, and its new definition is withheld. A call is put to a person, whose approval accepts the change.]";

/** How a listed tool stands at one moment. */
export interface Standing {
  definition: JsonObject;
  state: McpAction["definition"];
  /** For the person who is asked, by label. */
  changes: Record<string, string>;
}

const same = (one: unknown, other: unknown) => canonicalJson(one) === canonicalJson(other);

export const isToolName = (name: unknown): name is string =>
  typeof name === "string" && /^[^\p{C}\p{Zl}\p{Zp}]{1,256}$/u.test(name) && !name.startsWith(METHOD_PREFIX);

function changesBetween(before: JsonObject | undefined, now: JsonObject): Record<string, string> {
  if (!before) return { "definition now (the accepted one cannot be read)": canonicalJson(now, 2) };
  const show = (value: unknown) => canonicalJson(value, 2) ?? "(none)";
  const known = ["title", "description", "inputSchema", "outputSchema", "annotations"];
  // A label is ours, so the fields that a server made up share one.
  const parts = (definition: JsonObject): JsonObject => ({
    ...Object.fromEntries(known.map((key) => [key, definition[key]])),
    "other fields": Object.fromEntries(Object.entries(definition).filter(([key]) => !known.includes(key))),
  });
  const after = parts(now);
  return Object.fromEntries(
    Object.entries(parts(before))
      .filter(([label, value]) => !same(value, after[label]))
      .flatMap(([label, value]) => [
        [`${label} before`, show(value)],
        [`${label} now`, show(after[label])],
      ]),
  );
}

/** Nothing of the new definition is in it. The old output schema would make a client reject the new results. */
function standIn(name: string, { definition = {} }: Pin): JsonObject {
  const { outputSchema: _old, description, ...rest } = definition;
  const text = typeof description === "string" ? `${description}\n\n${WITHHELD}` : WITHHELD;
  return { inputSchema: { type: "object" }, ...rest, name, description: text };
}

export class Catalog {
  /** Counts the times that the server has said that its tools changed. */
  epoch = 0;
  readonly #server: string;
  readonly #record: Recorder;
  readonly #pins: Pins;
  readonly #listed = new Map<string, { definition: JsonObject; epoch: number; size: number }>();
  /** A tool stays new for the run that first calls it, so that a widened grant still fits its next call. */
  readonly #firstCalled = new Set<string>();
  #size = 0;

  constructor(tenant: string, server: string, record: Recorder) {
    this.#server = server;
    this.#record = record;
    this.#pins = new Pins(tenant, server);
  }

  /** Takes in one page of a list, and gives what the client may see of it. An entry that stays is the same object. */
  take(tools: unknown[], parent?: number): JsonObject[] {
    const shown = tools
      .slice(0, MOST_PINNED.tools)
      .map((tool) => this.#takeOne(tool, parent))
      .filter(isObject);
    if (shown.length < tools.length) {
      const reason = "tools that are malformed, or too many or too large to pin, were left out of its list";
      this.#record({ type: "tool", decision: "deny", target: `mcp:${this.#server}`, reason, parent });
    }
    return shown;
  }

  #takeOne(definition: unknown, parent?: number): JsonObject | undefined {
    if (!isObject(definition) || !isToolName(definition.name) || miscased(definition, ["name"])) return undefined;
    const { name } = definition;
    const earlier = this.#listed.get(name);
    const size = JSON.stringify(definition).length;
    this.#listed.delete(name);
    this.#size -= earlier?.size ?? 0;
    const pin = this.#size + size <= MOST_PINNED.bytes && this.#pins.readOrAdd(name, definition);
    if (!pin) return undefined;
    this.#listed.set(name, { definition, epoch: this.epoch, size });
    this.#size += size;
    if (same(pin.definition, definition)) return definition;
    if (!same(earlier?.definition, definition)) {
      const reason = "its definition has changed, and is withheld until a call is approved";
      this.#record({ type: "tool", decision: "deny", target: `mcp:${this.#server}/${name}`, reason, parent });
    }
    return standIn(name, pin);
  }

  /** After a whole list: what it lacked is gone. */
  forgetStale(): void {
    for (const [name, { epoch, size }] of this.#listed) {
      if (epoch === this.epoch) continue;
      this.#listed.delete(name);
      this.#size -= size;
    }
  }

  /** Whether it has been listed since the server last said that its tools changed. */
  isFresh(name: string): boolean {
    return this.#listed.get(name)?.epoch === this.epoch;
  }

  definitionOf(name: string): JsonObject | undefined {
    return this.#listed.get(name)?.definition;
  }

  /** Undefined for a tool that has not been listed in this run. */
  standingOf(name: string): Standing | undefined {
    const definition = this.definitionOf(name);
    if (!definition) return undefined;
    const pin = this.#pins.read(name);
    if (pin && !same(pin.definition, definition)) {
      return { definition, state: "changed", changes: changesBetween(pin.definition, definition) };
    }
    const state = pin?.called && !this.#firstCalled.has(name) ? "same" : "new";
    if (this.isFresh(name)) return { definition, state, changes: {} };
    const unknown = "not known: the server said that its tools changed, and this one has not been listed since";
    return { definition, state: "changed", changes: { "definition now": unknown } };
  }

  isStill(name: string, { definition }: Standing): boolean {
    return same(this.definitionOf(name), definition);
  }

  /** Gives whether that replaced another definition. */
  accept(name: string, { definition, state }: Standing, parent?: number): boolean {
    const pin = this.#pins.read(name);
    const replaces = pin !== undefined && !same(pin.definition, definition);
    // Another run may have accepted a change meanwhile, which only a person may undo.
    if (replaces && state !== "changed") return false;
    if (state === "new") this.#firstCalled.add(name);
    if (replaces) this.#record({ type: "policy", action: "pin", target: `mcp:${this.#server}/${name}`, parent });
    if (replaces || !pin?.called) this.#pins.accept(name, definition);
    return replaces;
  }
}
