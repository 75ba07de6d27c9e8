/**
 * Reads a credential header. A value counts only if placeholders are all that it authenticates with: a server that
 * finds two keys in one header picks one, and it might pick the workload's.
 */
import { createHash } from "node:crypto";
import type { HttpRequest } from "../policy/ports.ts";
import { isKeyName } from "./carriers.ts";

/** A header value that presents placeholders. */
export interface Presented {
  placeholders: string[];
  /** The user name beside them. */
  user?: string;
  /** The value with the real secrets. Text is one character for each byte, as in a header. */
  fill(secretOf: (placeholder: string) => string): string;
}

/** What services that take a key as the user name document as its password. */
const FILLER_PASSWORD = /^(?:.?|x-oauth-basic|api_token)$/;
const PARAMETER = /([\w-]+) *= *(?:"((?:[^"\\]|\\.)*)"|([^\s",]+)) *(?:, *|$)/gy;
const DIGEST_HASHES: Record<string, string> = { md5: "md5", "sha-256": "sha256", "sha-512-256": "sha512-256" };

/** Whether text is too short or too ordinary to be a key, as a service that ignores the password would take it. */
export function isPlainName(text: string): boolean {
  return text.length < 20 || /^[\w.+-]{1,64}@[\w.-]+(?:\/token)?$/.test(text);
}

/** `KEY`, `USER:KEY`, `KEY:` or `KEY:KEY`. */
function readPair(text: string, known: readonly string[]): Presented | undefined {
  const colon = text.indexOf(":");
  const parts = colon < 0 ? [text] : [text.slice(0, colon), text.slice(colon + 1)];
  const [user = "", password = ""] = parts;
  const placeholders = parts.filter((part) => known.includes(part));
  if (placeholders.length === 0 || !(known.includes(password) || FILLER_PASSWORD.test(password))) return undefined;
  return {
    placeholders,
    user: known.includes(user) ? undefined : user,
    fill: (secretOf) => parts.map((part) => (known.includes(part) ? secretOf(part) : part)).join(":"),
  };
}

function readBase64(text: string, known: readonly string[]): Presented | undefined {
  const pair = /^[\w+/-]+={0,2}$/.test(text) && readPair(Buffer.from(text, "base64").toString("latin1"), known);
  if (!pair) return undefined;
  return { ...pair, fill: (secretOf) => Buffer.from(pair.fill(secretOf), "latin1").toString("base64") };
}

interface Parameter {
  name: string;
  value: string;
  text: string;
}

/** `name=value, name="value"`, with no name twice. */
function parametersOf(text: string): Parameter[] {
  const found = [...text.matchAll(PARAMETER)].map(([whole, name = "", quoted, token = ""]) => ({
    name: name.toLowerCase(),
    value: quoted?.replace(/\\(.)/g, "$1") ?? token,
    text: whole,
  }));
  const whole = found.map((parameter) => parameter.text).join("") === text;
  return whole && new Set(found.map(({ name }) => name)).size === found.length ? found : [];
}

function rewrite(parameters: Parameter[], replacement: (parameter: Parameter) => string | undefined): string {
  const rewritten = parameters.map((parameter) => {
    const { text, value } = parameter;
    const next = replacement(parameter);
    if (next === undefined) return text;
    const [at, spelled] = [text.lastIndexOf(value), text.includes('"') ? next.replace(/["\\]/g, "\\$&") : next];
    return text.slice(0, at) + spelled + text.slice(at + value.length);
  });
  return rewritten.join("");
}

function readParameters(text: string, known: readonly string[]): Presented | undefined {
  const parameters = parametersOf(text);
  const others = parameters.filter(({ value }) => !known.includes(value));
  if (others.length === parameters.length || !parameters.every(({ name }) => isPlainName(name))) return undefined;
  if (others.some(({ name, value }) => isKeyName(name) || !isPlainName(value))) return undefined;
  return {
    placeholders: parameters.map(({ value }) => value).filter((value) => known.includes(value)),
    fill: (secretOf) => rewrite(parameters, ({ value }) => (known.includes(value) ? secretOf(value) : undefined)),
  };
}

/** RFC 7616. The client hashed its placeholder as the password, so the hash is made again with the real one. */
function readDigest(text: string, known: readonly string[], request: HttpRequest): Presented | undefined {
  const parameters = parametersOf(text);
  const { algorithm = "MD5", ...field } = Object.fromEntries(parameters.map(({ name, value }) => [name, value]));
  const { username, realm, nonce, cnonce, nc, qop, uri } = field;
  const [name = "", session] = algorithm.toLowerCase().split(/(-sess)$/);
  const hashName = Object.hasOwn(DIGEST_HASHES, name) && DIGEST_HASHES[name];
  // A digest for another address would be a credential for a request that no binding has seen.
  if (!hashName || uri !== request.path + request.search) return undefined;
  const hash = (...parts: (string | undefined)[]) =>
    createHash(hashName).update(parts.join(":"), "latin1").digest("hex");
  const responseFor = (password: string) => {
    const login = hash(username, realm, password);
    const counted = qop ? [nc, cnonce, qop] : [];
    return hash(session ? hash(login, nonce, cnonce) : login, nonce, ...counted, hash(request.method, uri));
  };
  const placeholder = known.find((candidate) => responseFor(candidate) === field.response);
  if (!placeholder) return undefined;
  return {
    placeholders: [placeholder],
    user: username,
    fill: (secretOf) =>
      rewrite(parameters, ({ name }) => (name === "response" ? responseFor(secretOf(placeholder)) : undefined)),
  };
}

/** Undefined for a value that presents anything but the `known` placeholders. */
export function readPresented(value: string, known: readonly string[], request: HttpRequest): Presented | undefined {
  const [, scheme = "", text = ""] = /^([A-Za-z][\w-]{0,23}[ \t]+)?(.*)$/s.exec(value.trim()) ?? [];
  const presented = /^digest\s/i.test(scheme)
    ? readDigest(text, known, request)
    : (readPair(text, known) ?? readBase64(text, known) ?? readParameters(text, known));
  return presented && { ...presented, fill: (secretOf) => scheme + presented.fill(secretOf) };
}
