/** JSON with comments and trailing commas, and streams of it such as `docker inspect --format` prints. */
import { printParseErrorCode, visit } from "jsonc-parser";
import { Budget, MOST_DEPTH, tooDeep } from "../limits.ts";
import { type Place, Unreadable } from "../model.ts";
import { Node, type Parsed } from "./tree.ts";

export function parseJson(text: string, file: string, firstLine = 1): Parsed {
  const parsed: Parsed = { documents: [] };
  const budget = new Budget();
  const placeOf = (line: number) => ({ file, line: firstLine + line });
  const wrapper: Node[] = [];
  const open: (Node[] | Map<string, Node>)[] = [wrapper];
  let key = { name: "", at: placeOf(0) };

  const add = (value: Node["value"], own: Place) => {
    budget.spend(1, own);
    const parent = open.at(-1);
    if (!(parent instanceof Map)) return void parent?.push(new Node(own, value));
    if (parent.has(key.name)) parsed.repeatedKey ??= key.at;
    parent.set(key.name, new Node(typeof value === "string" ? own : key.at, value));
  };
  const begin = (collection: Node[] | Map<string, Node>, line: number) => {
    add(collection, placeOf(line));
    if (open.push(collection) > MOST_DEPTH) throw tooDeep(placeOf(line));
  };
  const end = () => void open.pop();

  // Inside a list, a stream lacks only its commas.
  visit(
    `[${text}\n]`,
    {
      onObjectBegin: (_offset, _length, line) => begin(new Map(), line),
      onArrayBegin: (_offset, _length, line) => begin([], line),
      onObjectEnd: end,
      onArrayEnd: end,
      onObjectProperty(name, _offset, _length, line) {
        key = { name, at: placeOf(line) };
      },
      onLiteralValue: (value, _offset, _length, line) => add(value === null ? undefined : String(value), placeOf(line)),
      onError(code, offset, _length, line) {
        const problem = printParseErrorCode(code)
          .replace(/\B[A-Z]/g, " $&")
          .toLowerCase();
        if (problem === "comma expected" && open.length === 2) return;
        throw new Unreadable(`not valid JSON (${problem})`, placeOf(offset > text.length ? line - 1 : line));
      },
    },
    { allowTrailingComma: true },
  );
  parsed.documents = wrapper[0]?.items ?? [];
  return parsed;
}
