/** Reads Cedar files, and refuses one that does not validate against the schema. */
import { readFileSync, statSync } from "node:fs";
import type { DetailedError } from "@cedar-policy/cedar-wasm/nodejs";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import type { Ruling } from "../../policy/actions.ts";
import { policyError, suggest } from "../../policy/problems.ts";
import { shownPath } from "../../policy/source.ts";
import { formatSize } from "../../policy/units.ts";
import { printable } from "../../text.ts";
import { withCedar } from "./engine.ts";
import { CEDAR_SCHEMA } from "./schema.ts";

const MOST_BYTES = 256 * 1024;
const ANNOTATIONS = ["id", "ask", "reason"];
const SEE_SCHEMA = 'For what a policy can name, see "cofferdam policy schema".';

export interface CedarPolicy {
  text: string;
  forbids: boolean;
  effect: Ruling["effect"];
  /** Its `@id`, if it has one, and its file and line. */
  name: string;
  reason: string | undefined;
  /** The tool arguments that it looks at. */
  keys: string[];
  warnings: string[];
}

function read(path: string): string {
  try {
    const status = statSync(path);
    if (!status.isFile()) throw new Error("it is not a file");
    if (status.size > MOST_BYTES) throw new Error(`it is larger than ${formatSize(MOST_BYTES)}`);
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)).replace(/\r\n?/g, "\n");
  } catch (cause) {
    const problem = errnoOf(cause) === "ENOENT" ? "it does not exist" : messageOf(cause);
    throw new CofferdamError("policy", printable(`cannot read the Cedar file ${shownPath(path)}: ${problem}`), {
      fix: "Name UTF-8 files under authorization.cedar, relative to the policy.",
      cause,
    });
  }
}

/** Each policy with its first line. Cedar's own splitter does not say where a policy was. */
function* split(source: string): Generator<{ text: string; line: number }> {
  let start: { index: number; line: number } | undefined;
  let line = 1;
  for (const { 0: token, index } of source.matchAll(/\/\/[^\n]*|"(?:\\.|[^"\\])*"?|\S|\n/gs)) {
    if (token !== "\n" && !token.startsWith("//")) start ??= { index, line };
    line += token.split("\n").length - 1;
    if (token !== ";" || !start) continue;
    yield { text: source.slice(start.index, index + 1), line: start.line };
    start = undefined;
  }
  if (start) yield { text: source.slice(start.index), line: start.line };
}

/** An operand of each `hasTag` and `getTag`: its text, or undefined where it is computed. */
function tagsIn(node: unknown): (string | undefined)[] {
  if (typeof node !== "object" || node === null) return [];
  return Object.entries(node).flatMap(([operator, inner]) => [
    ...(operator === "hasTag" || operator === "getTag" ? [inner?.right?.Value] : []),
    ...tagsIn(inner),
  ]);
}

const brief = ({ message }: DetailedError) => message.replace(/^(?:for policy `\w+`,|failed to parse [^:]*:) /, "");

function parse(text: string, file: string, line: number): CedarPolicy {
  const at = (offset = 0) => `${file}:${line + Buffer.from(text).toString("utf8", 0, offset).split("\n").length - 1}`;
  const refusal = (message: string, fix: string, offset?: number) =>
    policyError(() => at(offset), { path: [], message, fix });
  const faulty = (error: DetailedError) => {
    const [place] = error.sourceLocations ?? [];
    return refusal(brief(error), error.help ?? place?.label ?? SEE_SCHEMA, place?.start);
  };
  const ask = () => {
    try {
      return withCedar(({ cedar }) => ({
        parsed: cedar.policyToJson(text),
        checked: cedar.validate({
          schema: CEDAR_SCHEMA,
          policies: { staticPolicies: text },
          validationSettings: { mode: "strict" },
        }),
      }));
    } catch (error) {
      throw refusal(`Cedar failed on this policy: ${messageOf(error)}`, "If it nests deeply, split it.");
    }
  };
  const { parsed, checked } = ask();
  if (parsed.type === "failure") throw parsed.errors.map(faulty)[0];
  if (checked.type === "failure") throw checked.errors.map(faulty)[0];
  if (checked.validationErrors[0]) throw faulty(checked.validationErrors[0].error);

  const { annotations = {}, effect, conditions } = parsed.json;
  // A misspelt @ask would turn a question into a grant.
  const unknown = Object.keys(annotations).find((name) => !ANNOTATIONS.includes(name));
  if (unknown) throw refusal(`unknown annotation @${unknown}`, suggest(unknown, ANNOTATIONS));
  const keys = tagsIn(conditions);
  if (!keys.every((key) => typeof key === "string")) {
    throw refusal("the name of an argument is computed", 'Write it out, as in getTag("path").');
  }
  return {
    text,
    forbids: effect === "forbid",
    effect: "ask" in annotations ? "ask" : effect === "forbid" ? "deny" : "allow",
    name: annotations.id ? `${annotations.id} (${at()})` : at(),
    reason: annotations.reason || annotations.ask || undefined,
    keys,
    warnings: checked.validationWarnings.map(({ error }) => `${at()}: ${brief(error)}`),
  };
}

export function readCedar(paths: string[]): CedarPolicy[] {
  return [...new Set(paths)].flatMap((path) =>
    [...split(read(path))].map(({ text, line }) => parse(text, shownPath(path), line)),
  );
}
