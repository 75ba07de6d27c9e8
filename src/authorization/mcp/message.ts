/** JSON-RPC messages as MCP has them, and the gate's own. */
import { isObject, type JsonObject, miscased, oneLine, quoted, readJson } from "./json.ts";

export type Id = string | number;

export interface Message {
  /** A request has both, a notification only a method, and a response none. */
  id?: Id;
  method?: string;
  params: JsonObject;
  result?: JsonObject;
  error?: JsonObject;
  /** What is forwarded: one line. */
  text: string;
}

export type Request = Message & { id: Id; method: string };
export const isRequest = (message: Message): message is Request =>
  message.id !== undefined && message.method !== undefined;

/** What could not be read, with as much as is needed to tell whoever waits for it. */
export interface Unreadable {
  problem: string;
  code: number;
  id?: Id;
  isResponse: boolean;
}

/** `refused` is ours, from outside the range that JSON-RPC reserves. */
export const CODE = {
  parse: -32700,
  request: -32600,
  params: -32602,
  internal: -32603,
  header: -32020,
  refused: -31403,
};

const ENVELOPE = ["jsonrpc", "id", "method", "params", "result", "error"];
/** The keys that the gate goes by. */
const READ = {
  params: ["name", "arguments", "uri", "_meta", "requestId", "inputRequests", "inputResponses", "notifications"],
  result: ["tools", "inputRequests", "roots"],
};

const ID = String.raw`"id"\s*:\s*(-?(?:0|[1-9]\d{0,14})|"[\w .:/-]{0,128}")\s*`;
const PLAIN = String.raw`"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*`;
const ID_FIRST = new RegExp(String.raw`^\s*\{\s*(?:${PLAIN},\s*)*${ID}[,}]`);
const ID_LAST = new RegExp(String.raw`,\s*${ID}(?:,\s*${PLAIN})*\}\s*$`);
const RESPONSE = new RegExp(String.raw`^\s*\{\s*(?:(?:${PLAIN}|${ID}),\s*)*"(?:result|error)"`);
/** How much of each end of a message is searched for its id. */
export const EDGE = 512;

/** The id is a guess from the message's two ends, and only ever addresses a refusal. */
export function unreadable(input: Buffer | string, problem: string, code = CODE.request): Unreadable {
  const [head, tail] = [input.slice(0, EDGE).toString(), input.slice(-EDGE).toString()];
  const id = (ID_FIRST.exec(head) ?? ID_LAST.exec(tail))?.[1];
  return { problem, code, id: id && JSON.parse(id), isResponse: RESPONSE.test(head) };
}

const isId = (id: unknown): id is Id => (typeof id === "string" ? id.length <= 1024 : Number.isSafeInteger(id));

function problemWith(value: JsonObject): string | undefined {
  const { jsonrpc, id, method, params, result, error } = value;
  const stranger = Object.keys(value).find((key) => !ENVELOPE.includes(key));
  if (stranger !== undefined) return `the key ${quoted(stranger)} is not JSON-RPC's`;
  if (jsonrpc !== "2.0") return 'its "jsonrpc" is not "2.0"';
  if ([method, result, error].filter((part) => part !== undefined).length !== 1) {
    return "it needs exactly one of a method, a result and an error";
  }
  const mayLackId = error === undefined ? method !== undefined && id === undefined : id == null;
  if (!mayLackId && !isId(id)) return "its id is neither a short string nor a whole number";
  if (method !== undefined && (typeof method !== "string" || !/^[!-~]{1,200}$/.test(method))) {
    return "its method is no name";
  }
  if (![params ?? undefined, result, error].every((part) => part === undefined || isObject(part))) {
    return "its params, result or error is no object";
  }
  const key = miscased(Object(params), READ.params) ?? miscased(Object(result), READ.result);
  return key && `the key ${quoted(key)} is in the wrong letter case`;
}

export function readMessage(input: Buffer | string, from: "client" | "server"): Message | Unreadable {
  const json = readJson(input, from === "client");
  if ("problem" in json) return unreadable(input, json.problem, json.malformed && CODE.parse);
  const { value, text } = json;
  if (Array.isArray(value)) return unreadable("", "it is a batch; send each message by itself");
  if (!isObject(value)) return unreadable("", "it is no JSON-RPC message");
  const problem = problemWith(value);
  if (problem) return unreadable(input, problem);
  const { id, method, params, result, error } = value as Partial<Message>;
  return { id: id ?? undefined, method, params: params ?? {}, result, error, text };
}

export const write = (fields: JsonObject) => oneLine(JSON.stringify({ jsonrpc: "2.0", ...fields }));

export const failure = (id: Id | undefined, code: number, message: string) => write({ id, error: { code, message } });

export const withResult = (message: Message, result: JsonObject): Message => ({
  ...message,
  result,
  text: write({ id: message.id, result }),
});

export const metaOf = ({ params }: Message): JsonObject => (isObject(params._meta) ? params._meta : {});

/** From revision 2026-07-28 on, each request names its revision here. */
const REVISION = "io.modelcontextprotocol/protocolVersion";

/** A model is shown a tool's result, but not always a protocol error. */
export function refusal(request: Request, text: string): string {
  if (request.method !== "tools/call" || request.params.task) return failure(request.id, CODE.refused, text);
  const resultType = REVISION in metaOf(request) ? "complete" : undefined;
  return write({ id: request.id, result: { resultType, content: [{ type: "text", text }], isError: true } });
}
