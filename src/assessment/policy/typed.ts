/** Reads an action as a person types it for `policy explain`. */
import { MARKS, type Mark } from "../../authorization/marks.ts";
import { bareRepository } from "../../authorization/rules/match.ts";
import { CofferdamError } from "../../errors.ts";
import type { Action } from "../../policy/actions.ts";
import { postgresOf } from "../../policy/credentials/index.ts";
import { typedHost } from "../../policy/egress/host.ts";
import { matches } from "../../policy/egress/index.ts";
import { canonicalPath } from "../../policy/egress/path.ts";
import type { Destination } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";
import { shellWord } from "../../text.ts";

export interface TypedOptions {
  host?: string;
  database?: string;
  create?: boolean;
  changed?: boolean;
}

const PORTS: Record<string, number> = { "http:": 80, "ws:": 80, "https:": 443, "wss:": 443 };

const refusal = (problem: string, fix = 'For the forms of an action, see "cofferdam policy explain --help".') =>
  new CofferdamError("policy", problem, { fix });

function parseUrl(text: string, scheme = "https"): Destination & { url: URL; path: string } {
  const whole = /^[a-z]+:\/\//i.test(text) ? text : `${scheme}://${text}`;
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  const [host, path] = [url && typedHost(url.hostname), url && canonicalPath(url.pathname || "/")];
  const port = url && (Number(url.port) || PORTS[url.protocol]);
  if (!url || !host || !path || !port || !(url.protocol in PORTS || url.protocol === "tcp:")) {
    throw refusal(`${shellWord(text)} is neither a URL with a host's name nor tcp://HOST:PORT`);
  }
  return { host, port, path, url };
}

function jsonOr(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** A value that is JSON is read as that, and any other is text. */
function parseInput(words: string[]): Record<string, unknown> {
  const [first = ""] = words;
  if (words.length === 1 && first.trimStart().startsWith("{")) {
    const input = jsonOr(first);
    if (typeof input === "string") throw refusal("the input is not valid JSON");
    return input as Record<string, unknown>;
  }
  return Object.fromEntries(
    words.map((word) => {
      const equals = word.indexOf("=");
      if (equals < 1) throw refusal(`${shellWord(word)} is not KEY=VALUE`);
      return [word.slice(0, equals), jsonOr(word.slice(equals + 1))];
    }),
  );
}

function request(words: string[]): Action {
  const [method, text = ""] = words.length === 2 ? words : [undefined, ...words];
  if (words.length > 2 || !/^[a-z-]+$/i.test(method ?? "GET") || (!method && !/[.:]/.test(text))) {
    throw refusal(`${shellWord(words.join(" "))} is no action`);
  }
  const { host, port, path, url } = parseUrl(text);
  if (url.protocol === "tcp:") return { kind: "connect", host, port };
  const own = method ?? (url.protocol.startsWith("ws") ? "WEBSOCKET" : "GET");
  const methods = [own, ...url.searchParams.getAll("_method")].map((name) => name.trim().toUpperCase());
  return { kind: "http", host, port, path, methods: [...new Set(methods)] };
}

function push([address = "", ...specs]: string[], { create }: TypedOptions): Action[][] {
  const { host, port, path } = parseUrl(address);
  const repository = bareRepository(path);
  if (!repository || specs.length === 0) throw refusal("a push needs a repository's URL and a branch");
  const refs = specs.map((spec): Action => {
    const name = spec.replace(/^\+|.*:/g, "");
    const change = spec.startsWith(":") ? "delete" : create ? "create" : spec.startsWith("+") ? "force" : "update";
    return {
      kind: "push",
      host,
      port,
      repository,
      change,
      ref: name.startsWith("refs/") ? name : `refs/heads/${name}`,
    };
  });
  return [[{ kind: "http", host, port, methods: ["POST"], path: `${path.replace(/\/$/, "")}/git-receive-pack` }], refs];
}

/** The server and database that the flags name, or else the policy's only ones. */
function databaseOf({ host, database }: TypedOptions, policy: Policy): Destination & { database: string } {
  const logins = Object.values(policy.credentials).flatMap((credential) => {
    const settings = postgresOf(credential);
    return credential.hosts.flatMap((rule) => (settings && "tcp" in rule ? [{ ...rule, ...settings }] : []));
  });
  const given = host === undefined ? undefined : parseUrl(/:\d+$/.test(host) ? host : `${host}:5432`, "tcp");
  const [login, another] = logins.filter((one) => !given || matches(one, { host: given.host, port: given.port }));
  if (!login) {
    const fix = "Statements are read only where a credential with `postgres` is bound.";
    throw refusal(`the policy logs in to no database${given ? " there" : ""}`, fix);
  }
  if (!given && (another || login.host.startsWith("*."))) throw refusal("which server?", "Pass --host HOST:PORT");
  const { allow, ask, deny, untrusted, sensitive, contained, cedar } = policy.authorization;
  const matters = [allow, ask, deny, untrusted, sensitive, contained]
    .flat()
    .some((rule) => typeof rule === "object" && "database" in rule);
  const name = database ?? login.database;
  if (name === undefined && (matters || cedar.length > 0)) throw refusal("which database?", "Pass --database NAME");
  return { host: (given ?? login).host, port: (given ?? login).port, database: name ?? "any database" };
}

async function sql(text: string, options: TypedOptions, policy: Policy): Promise<Action[][]> {
  const { database, ...destination } = databaseOf(options, policy);
  const { loadParser, parse } = await import("../../authorization/postgres/parse.ts");
  const { Catalog } = await import("../../authorization/postgres/catalog.ts");
  await loadParser();
  const reading = parse(text);
  if ("problem" in reading) {
    const [, problem, more] = reading.problem;
    throw refusal([problem, more?.said].filter(Boolean).join(": "), "The gate refuses it, whatever the rules say.");
  }
  if (reading.statements.length === 0) throw refusal("give a statement");
  const { deeds } = new Catalog().plan(text, reading.statements, 0);
  const statements = deeds.map((deed): Action => ({ kind: "sql", ...destination, database, ...deed }));
  return [[{ kind: "connect", ...destination }], statements];
}

/** In stages: what opens the channel, and then the actions on it. */
export async function parseAction(words: string[], options: TypedOptions, policy: Policy): Promise<Action[][]> {
  const [kind = "", ...rest] = words;
  const [name, second] = rest;
  switch (kind.toLowerCase()) {
    case "sql":
      return sql(rest.join(" "), options, policy);
    case "push":
      return push(rest, options);
    case "tool":
      if (!name) throw refusal("name the tool");
      return [[{ kind: "tool", tool: name, input: parseInput(rest.slice(1)) }]];
    case "mcp": {
      if (!name || !second) throw refusal("name the server and its tool");
      const definition = options.changed ? "changed" : "same";
      return [[{ kind: "mcp", server: name, tool: second, input: parseInput(rest.slice(2)), definition }]];
    }
    default:
      return [[request(words)]];
  }
}

export function parseMarks(text = ""): Mark[] {
  const names = text
    .toLowerCase()
    .split(/[\s,]+/)
    .filter(Boolean);
  const unknown = names.find((name) => name !== "both" && !MARKS.some((mark) => mark === name));
  if (unknown) throw refusal(`--after ${shellWord(unknown)} is no mark`, "Use untrusted, sensitive or both.");
  return MARKS.filter((mark) => names.includes(mark) || names.includes("both"));
}
