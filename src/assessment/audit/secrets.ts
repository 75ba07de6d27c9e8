/** Tells a secret from a setting, and keeps what looks like one out of our output. */
import { INLINE_PASSWORD, isSecretByName, isSecretName, PLACEHOLDER, TOKEN } from "../../evidence/secrets.ts";
import type { Place, Workload, Written } from "./model.ts";
import { concealed, hasConcealed, hasUnknown, shown, withoutStandIns } from "./values.ts";

export { isSecretName };

const isReal = (value: string) => !hasUnknown(value) && !PLACEHOLDER.test(value);

/** Whether the value of this variable is itself a secret, and not a setting, a path or a gap to fill. */
export function isSecret(name: string, value: string): boolean {
  if (hasConcealed(value) || value.search(TOKEN) >= 0 || value.match(INLINE_PASSWORD)?.some(isReal)) return true;
  const start = value.trim().slice(0, 500);
  return !hasUnknown(start) && isSecretByName(name, start);
}

/** What a variable expands to. */
export const concealing = (name: string, value: string) => (isSecret(name, value) ? concealed(name) : value);

/** The last thing done to any text that came from a file. */
export function redact(text: string): string {
  return shown(text.replace(TOKEN, "[secret]").replace(INLINE_PASSWORD, "[secret]")).slice(0, 600);
}

/** Without a value, the variable is passed on from whoever starts the workload. */
export function addVariable(workload: Workload, name: string, value: string | undefined, at: Place): void {
  // What stands where a name should may be a pasted secret.
  const label = /^[\w.-]{1,100}$/.test(name) ? name : "a variable";
  if (value !== undefined && isSecret(name, value)) workload.credentials.push({ name: label, literal: true, at });
  else if (
    isSecretName(name) &&
    (value === undefined || (hasUnknown(value) && !withoutStandIns(value).includes("/")))
  ) {
    workload.credentials.push({ name: label, literal: false, at });
  }
  const host = /^(DOCKER|CONTAINER)_HOST$/.test(name) && /^tcp:\/\/([\w.-]+)(:\d+)?\/?$/.exec(value ?? "")?.[1];
  if (host) workload.engineHost = { value: host, at };
}

export function splitAssignment(text: string): [string, string | undefined] {
  const equals = text.indexOf("=");
  return equals < 0 ? [text, undefined] : [text.slice(0, equals), text.slice(equals + 1)];
}

/** `NAME=VALUE`, or `NAME`. */
export function addAssignment(workload: Workload, { value, at }: Written): void {
  addVariable(workload, ...splitAssignment(value), at);
}

/** A secret on the workload's own command line. */
export function addArguments(workload: Workload, words: Written[]): void {
  for (const [index, { value, at }] of words.entries()) {
    const [flag, inline] = splitAssignment(value);
    const next = words[index + 1]?.value ?? "";
    const given = inline ?? (next.startsWith("-") ? "" : next);
    const isFlag = /^--[\w-]{1,60}$/.test(flag) && /(password|token|api-?key)$/.test(flag);
    if (isFlag ? isSecret(flag, given) : value.search(TOKEN) >= 0) {
      workload.credentials.push({ name: isFlag ? flag : "an argument", literal: true, at });
    }
  }
}
