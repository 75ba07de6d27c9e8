/** Turns a cell into scripts whose top-level names outlive it and can be declared again. Lines keep their numbers. */
import { parse } from "@babel/parser";

type Statement = ReturnType<typeof parse>["program"]["body"][number];
type Of<Type> = Extract<Statement, { type: Type }>;
type Span = { start?: number | null; end?: number | null };
type Node = Span & { type: string };

export interface Import {
  source: string;
  attributes: Record<string, string>;
  /** By each local name, the export's. `*` is the whole module. */
  names: [local: string, exported: string][];
}

export interface Rewritten {
  names: string[];
  imports: Import[];
  /** Assigns the cell's functions, which are hoisted. */
  functions: string;
  /** The body of an async function. It gives the last expression's value in an array, so that a promise stays one. */
  body: string;
}

/** The global through which each top-level `await` goes, so that an interrupted cell does not go on later. */
export const GATE = "__cofferdamGate";
const OWN_SCOPE = /Function|Method|StaticBlock|Class(Private)?Property/;

const isNode = (value: unknown): value is Node => typeof (value as Node | null)?.type === "string";
const blank = (text: string) => text.replace(/[^\n]/g, " ");
const nameOf = (key: { name: string } | { value: string }) => ("name" in key ? key.name : key.value);

function boundBy(pattern: unknown): string[] {
  if (!isNode(pattern)) return [];
  const { type, name, properties, elements, value, left, argument } = pattern as Node & Record<string, unknown>;
  return type === "Identifier" ? [`${name}`] : [properties, elements, value, left, argument].flat().flatMap(boundBy);
}

function importOf({ source, specifiers, attributes }: Of<"ImportDeclaration">): Import {
  const exported = (each: (typeof specifiers)[number]) =>
    each.type === "ImportSpecifier" ? nameOf(each.imported) : each.type === "ImportDefaultSpecifier" ? "default" : "*";
  return {
    source: source.value,
    attributes: Object.fromEntries((attributes ?? []).map(({ key, value }) => [nameOf(key), value.value])),
    names: specifiers.map((each) => [each.local.name, exported(each)]),
  };
}

class Rewriter {
  readonly names: string[] = [];
  readonly imports: Import[] = [];
  readonly #code: string;
  readonly #body: string[];
  readonly #functions: string[];

  constructor(code: string) {
    this.#code = code;
    // One entry for each character, so that no edit moves another's place.
    this.#body = code.split("");
    this.#functions = blank(code).split("");
  }

  get scripts() {
    return { functions: this.#functions.join(""), body: this.#body.join("") };
  }

  #erase(start?: number | null, end?: number | null): void {
    for (let at = start ?? 0; at < (end ?? 0); at++) this.#body[at] = blank(this.#code.charAt(at));
  }

  /** What lies within a node is wrapped first. */
  #wrap({ start, end }: Span, before: string, after: string): void {
    this.#body[start ?? 0] = before + this.#body[start ?? 0];
    this.#body[(end ?? 0) - 1] += after;
  }

  #assign(node: Of<"VariableDeclaration">, parent?: Node): void {
    const { declarations, kind } = node;
    this.names.push(...declarations.flatMap(({ id }) => boundBy(id)));
    this.#erase(node.start, declarations[0]?.start);
    if (parent && /^For(In|Of)/.test(parent.type) && (parent as Of<"ForInStatement">).left === node) return;
    for (const each of declarations) if (!each.init && kind !== "var") this.#wrap(each, "", " = undefined");
    const isInHead = parent?.type === "ForStatement" && (parent as Of<"ForStatement">).init === node;
    const all = { start: node.start, end: declarations.at(-1)?.end };
    this.#wrap(all, "void (", isInHead || all.end !== node.end ? ")" : ");");
  }

  #walk(node: Node, parent?: Node): void {
    if (OWN_SCOPE.test(node.type)) return;
    for (const child of Object.values(node).flat()) if (isNode(child)) this.#walk(child, node);
    if (node.type === "AwaitExpression") this.#wrap({ ...node, start: (node.start ?? 0) + 5 }, ` ${GATE}(`, ")");
    const declaration = node as Of<"VariableDeclaration">;
    if (node.type !== "VariableDeclaration" || declaration.kind.includes("using")) return;
    if (!parent || declaration.kind === "var") this.#assign(declaration, parent);
  }

  /** It loses its own name, so that a call to itself finds a later definition too. */
  #hoist(node: Of<"FunctionDeclaration">, id: Span & { name: string }): void {
    const { start, end } = node as { start: number; end: number };
    for (let at = start; at < end; at++) {
      if (at < (id.start ?? 0) || at >= (id.end ?? 0)) this.#functions[at] = this.#code.charAt(at);
    }
    this.#functions[start] = `${id.name} = ${this.#functions[start]}`;
    this.#functions[end - 1] += ";";
    this.names.push(id.name);
    this.#remove(node);
  }

  #remove(node: Span): void {
    this.#erase(node.start, node.end);
    this.#wrap(node, "", ";");
  }

  statement(node: Statement, isLast: boolean): void {
    if (node.type === "ExportNamedDeclaration" && node.declaration) {
      this.#erase(node.start, node.declaration.start);
      this.statement(node.declaration, false);
    } else if (node.type === "ExportNamedDeclaration" && !node.source) {
      this.#remove(node);
    } else if (node.type === "ImportDeclaration") {
      this.imports.push(importOf(node));
      this.names.push(...node.specifiers.map(({ local }) => local.name));
      this.#remove(node);
    } else if (node.type === "FunctionDeclaration" && node.id) {
      this.#hoist(node, node.id);
    } else {
      this.#walk(node);
      if (node.type === "ClassDeclaration" && node.id) {
        this.names.push(node.id.name);
        this.#wrap(node, `${node.id.name} = `, ";");
      } else if (node.type === "ExpressionStatement" && isLast) {
        this.value(node);
      }
    }
  }

  value({ start, end }: Span): void {
    const last = (end ?? 0) - 1;
    this.#wrap({ start, end: this.#code[last] === ";" ? last : end }, "return [(", ")]");
  }
}

export function rewrite(code: string): Rewritten {
  const { program } = parse(code, {
    sourceType: "module",
    strictMode: false,
    attachComment: false,
    allowUndeclaredExports: true,
  });
  const rewriter = new Rewriter(code);
  const statements = program.body.filter(({ type }) => type !== "EmptyStatement");
  for (const node of statements) rewriter.statement(node, node === statements.at(-1));
  // A cell that is only a string is read as a directive.
  const string = statements.length === 0 && program.directives.at(-1);
  if (string) rewriter.value(string);
  const { functions, body } = rewriter.scripts;
  const mode = program.directives.some(({ value }) => value.value === "use strict") ? '"use strict";' : "";
  const { names, imports } = rewriter;
  return { names: [...new Set(names)], imports, functions: mode + functions, body: body.replace(/^#!/, "//") };
}
