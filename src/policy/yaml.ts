/** Reads a policy file's text. Imported on first use, so that a run without a file does not load the YAML library. */
import { type Document, isAlias, isMap, isNode, isScalar, isSeq, LineCounter, parseDocument, visit } from "yaml";
import { messageOf } from "../errors.ts";
import { formatKeyPath, type KeyPath, type Locator, policyError } from "./problems.ts";

const MOST_ALIASES = 100;
const MOST_DEPTH = 32;
const MOST_VALUES = 50_000;

/** Keys that hold text, even where YAML would read `007` or `1.10` as a number and lose its spelling. */
const TEXT_KEYS = ["tenant", "agent", "task", "home", "image"];

/** Collections that grant nothing when empty, so that all their entries may be commented out. */
const MAY_BE_BLANK = [
  ...["allow", "ask", "deny", "pin", "upstreamCa"].map((key) => ["egress", key]),
  ...["allow", "ask", "deny", "cedar", "untrusted", "sensitive", "contained"].map((key) => ["authorization", key]),
  ["workspace", "reveal"],
  ["tripwires", "rules"],
  ...["egress", "credentials", "limits", "env", "mounts", "publish", "workspace"].map((key) => [key]),
  ...["authorization", "domains", "approvals", "mcp", "tripwires", "log"].map((key) => [key]),
];

const SYNTAX: Record<string, string> = {
  MULTIPLE_DOCS: 'a policy is one YAML document\nRemove this "---" and what follows it.',
  TAB_AS_INDENT: "YAML does not allow a tab as indentation\nIndent with spaces.",
  RESOURCE_EXHAUSTION: `is nested more than ${MOST_DEPTH} deep`,
};

/** What comes along when text is pasted, and what the library's own words would not lead anyone to. */
const SLIPS: [RegExp, string][] = [
  [/\u00a0/, "The file holds no-break spaces. Replace them with plain ones."],
  [/^```/m, "Remove the lines of backticks."],
  [/^[ \t]*\/[/*]/m, 'Start a comment with "#".'],
];

/** Parses YAML or JSON into plain data, and keeps the means to find each key's line. */
export function parsePolicyText(saved: string, name: string): { input: unknown; locate: Locator } {
  // YAML counts a lone CR as a line break and the library does not, so a comment could hide the lines after it.
  const text = saved.replace(/\r\n?/g, "\n");
  const lineCounter = new LineCounter();
  // The library's own search for repeated keys is quadratic.
  const options = { lineCounter, schema: "core", merge: true, uniqueKeys: false, stringKeys: true } as const;
  const document = parseDocument(text, { ...options, prettyErrors: false, logLevel: "error" });
  const at = (offset = 0) => `${name}:${lineCounter.linePos(offset).line}`;
  const fault = (offset: number | undefined, message: string) => policyError(() => at(offset), { path: [], message });
  const locate: Locator = (path) => [at(offsetOf(document, path)), formatKeyPath(path)].filter(Boolean).join(": ");

  const [error] = [...document.errors, ...document.warnings];
  if (error) {
    const fix =
      SLIPS.find(([slip]) => slip.test(text))?.[1] ??
      "Check the indentation, brackets and quotes here and on the line above.";
    throw fault(error.pos[0], SYNTAX[error.code] ?? `not valid YAML: ${error.message}\n${fix}`);
  }
  checkNodes(document, fault);
  keepSpelling(document);
  for (const path of MAY_BE_BLANK) {
    const node = document.getIn(path, true);
    if (isScalar(node) && node.value === null) document.deleteIn(path);
  }

  let input: unknown;
  try {
    input = document.toJS({ maxAliasCount: MOST_ALIASES * 10 });
  } catch (cause) {
    throw fault(0, `${messageOf(cause)}\nWrite the aliased values out.`);
  }
  if (input === null)
    throw fault(0, 'the policy is empty\nWrite one with "cofferdam init", or start with "version: 1".');
  checkExtent(input, locate);
  return { input, locate };
}

function checkNodes(document: Document, fault: (offset: number | undefined, message: string) => Error): void {
  const anchors = new Set<string>();
  let aliases = 0;
  visit(document, {
    Node(_, node) {
      if (isAlias(node)) {
        if (++aliases > MOST_ALIASES) throw fault(node.range?.[0], `more than ${MOST_ALIASES} aliases`);
        if (anchors.has(node.source)) return;
        throw fault(node.range?.[0], `YAML reads a leading * as an alias\nPut it in quotes: "*${node.source}"`);
      }
      if (node.anchor) anchors.add(node.anchor);
      const seen = new Set<unknown>();
      for (const { key } of isMap(node) ? node.items : []) {
        if (!isScalar(key)) continue;
        if (seen.has(key.value)) throw fault(key.range?.[0], `"${key.source}" is given twice\nMerge the two into one.`);
        seen.add(key.value);
      }
    },
  });
}

function keepSpelling(document: Document): void {
  const env = document.get("env", true);
  const variables = isMap(env) ? env.items.map(({ value }) => value) : [];
  for (const node of [...TEXT_KEYS.map((key) => document.get(key, true)), ...variables]) {
    if (isScalar(node) && node.value !== null) node.value = node.source;
  }
}

/** Measured with aliases expanded, where a short file can be huge or endless. */
function checkExtent(input: unknown, locate: Locator): void {
  let values = 0;
  const walk = (value: unknown, path: KeyPath): void => {
    if (path.length > MOST_DEPTH || ++values > MOST_VALUES) {
      const message = `is nested more than ${MOST_DEPTH} deep or holds more than ${MOST_VALUES} values`;
      throw policyError(locate, { path: path.slice(0, 1), message });
    }
    for (const [key, inner] of Object.entries(typeof value === "object" ? (value ?? {}) : {}))
      walk(inner, [...path, key]);
  };
  walk(input, []);
}

/** Where the deepest part of `path` that exists is written. */
function offsetOf(document: Document, path: KeyPath): number | undefined {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0];
  for (const key of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node) ? node.items.find((item) => isScalar(item.key) && item.key.value === key) : undefined;
    node = isSeq(node) ? node.items[Number(key)] : pair?.value;
    const written = pair?.key ?? node;
    if (!isNode(written)) break;
    offset = written.range?.[0];
  }
  return offset;
}
