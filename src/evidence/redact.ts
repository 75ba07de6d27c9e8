/**
 * Keeps likely secrets out of the log, where the policy binds none of them and only a shape or a name gives one away.
 * No more than the value goes, so that what was done can still be read.
 */
import type { EventInput } from "./events.ts";
import { isSecretByName, PLACEHOLDER, TOKEN, URL_PASSWORD } from "./secrets.ts";

const BLANK = "[secret]";

/** `TOKEN` would take all that follows a key, and with it the rest of a command. */
const PRIVATE_KEY =
  /-----BEGIN [A-Z ]{0,30}PRIVATE KEY[\w\s+/=\\:,.-]*?(?:-----END [A-Z ]{0,40}-----|(?![\w\s+/=\\:,.-]))/g;
/** Too short for a token, and with no name in it. Most arguments are, so most starts compile no other pattern. */
const PLAIN = /^[^\s=:]{0,14}$/;
/** Such as `sk-learn-experiments-2024`, which only starts as a token does. */
const WORDS = /^[a-z]{2,15}(?:[-_.](?:[a-z]{1,15}|\d{1,4})){2,20}$/;
/** `NAME=`, `"name": `, `name = "`, `--name ` and `Name: Bearer `. */
const NAMED =
  /(?<![\w.-])([\w.-]{2,64})(?:=|\\?["']?: ?(?:(?:bearer|basic|token) )?| = (?=["'])|(?<=(?<!\S)-[\w-]{1,63}) (?!-))/gi;
const VALUE = /(?<open>\\?["'])(?<quoted>(?:(?!\k<open>).){1,2048})|(?<bare>[^\s;&|"'`\\<>]{1,2048})/y;
/** What a shell or a program will work out is not the secret yet. */
const COMPUTED = /^(?:\$[\w({]|`|[\w.]+[([])/;

const blankTokens = (text: string) => text.replace(TOKEN, (token) => (WORDS.test(token) ? token : BLANK));

function isSecretAs(name: string, value: string): boolean {
  if (!name || COMPUTED.test(value) || value.includes(BLANK)) return false;
  // A login as curl takes it. Docker's has two numbers.
  if (/^(?:-u|--user)$/.test(name)) return /^[^\s:/]+:(?!\d+$|\$|\/\/)./.test(value);
  return isSecretByName(/^(?:(?:proxy-)?authorization|cookie|pwd)$/i.test(name) ? "password" : name, value);
}

/** Asked first, so that a text of many names does not cost a search of a value for each. */
const mayNameSecret = (name: string) => isSecretAs(name, "anyone:0123456789abcdef");

function blankNamed(text: string): string {
  let [result, done, searched] = ["", 0, 0];
  for (const { 0: label, 1: name = "", index } of text.matchAll(NAMED)) {
    VALUE.lastIndex = index + label.length;
    if (index < Math.max(done, searched) || !mayNameSecret(name)) continue;
    const { quoted, bare } = VALUE.exec(text)?.groups ?? {};
    const value = quoted ?? bare;
    // Each name inside it would have the rest searched again.
    if (bare) searched = VALUE.lastIndex;
    if (!value || !isSecretAs(name, value)) continue;
    result += text.slice(done, VALUE.lastIndex - value.length) + BLANK;
    done = VALUE.lastIndex;
  }
  return result + text.slice(done);
}

function blankText(text: string): string {
  if (PLAIN.test(text)) return text;
  const plain = text
    .replace(PRIVATE_KEY, BLANK)
    .replace(URL_PASSWORD, (password) => (PLACEHOLDER.test(password) ? password : BLANK));
  return blankTokens(blankNamed(plain));
}

/** `name` is the key that leads to the value, or the flag before it. */
function blankValue(value: unknown, name = ""): unknown {
  if (typeof value === "string") return !value.startsWith("-") && isSecretAs(name, value) ? BLANK : blankText(value);
  if (Array.isArray(value)) {
    const flagBefore = (index: number) =>
      /^-[\w-]{1,63}$/.exec(typeof value[index - 1] === "string" ? value[index - 1] : "")?.[0];
    return value.map((item, index) => blankValue(item, flagBefore(index) ?? name));
  }
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [blankTokens(key), blankValue(item, key)]));
}

/** As for an input that was too large, `inputSize` says that the log does not hold it whole. */
function blankAction(action: { input?: unknown }): object {
  if (action.input === undefined) return action;
  const [before, input] = [JSON.stringify(action.input), blankValue(action.input)];
  return JSON.stringify(input) === before ? action : { ...action, input, inputSize: before.length };
}

/** Changes the fields that hold what someone typed. It replaces them, so the caller's own values stay as they are. */
export function redact(event: EventInput): void {
  if (event.argv) event.argv = blankValue(event.argv);
  if (event.trigger) event.trigger = blankValue(event.trigger);
  if (Array.isArray(event.actions)) event.actions = event.actions.map(blankAction);
  if (event.type !== "egress") return;
  for (const name of ["path", "rule", "fix"]) {
    const text = event[name];
    if (typeof text === "string") event[name] = blankTokens(text);
  }
}
