/** Tells a secret from a setting, and keeps what looks like one out of our output. */
import type { Place, Workload, Written } from "./model.ts";
import { concealed, hasConcealed, hasUnknown, shown, withoutStandIns } from "./values.ts";

const TOKEN = new RegExp(
  [
    /gh[pousr]_[A-Za-z\d]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}/,
    /sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|xox[abeprs]-[\w-]{10,}/,
    /(?:AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{30,}|(?:hf|npm|gsk)_[A-Za-z\d]{30,}|(?:pypi-|hvs\.|dckr_pat_)[\w-]{24,}/,
    /(?<![_-])eyJ[\w-]{8,2000}\.eyJ[\w.-]{8,}|Bearer [\w.~+/-]{16,}|-----BEGIN [A-Z ]{0,30}PRIVATE KEY[\s\S]*/,
  ]
    .map(({ source }) => `(?<![A-Za-z\\d])(?:${source})`)
    .join("|"),
  "g",
);
const INLINE_PASSWORD =
  /(?<=:\/\/[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)|(?<=[;?&, ](?:password|pwd|token|api_?key)=)[^\s;&,]+/gi;

const SECRET_WORD =
  "(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|(API|ACCESS|SECRET|PRIVATE|ENCRYPTION|SIGNING|MASTER|ADMIN|AUTH|APP)_?KEY)";
const SURELY = new RegExp(`${SECRET_WORD}$|(^|_)(PASS|PAT|CREDENTIALS?|SECRET_KEY_BASE)$|_PWD?$`);
const PERHAPS = new RegExp(`${SECRET_WORD}S?_|(^|_)(KEY|AUTH|AUTHORIZATION|SALT)$`);
const ABOUT_ONE = /_(FILE|PATH|DIR|URL|URI|NAME|ID|ARN|REF|ENDPOINT|HOST|HEADER)$|PUBLIC|PUBLISHABLE|GPG_KEY|TOKENIZER/;

const SETTING = /^(true|false|yes|no|on|off|none|null|required|optional|enabled|disabled|\d{1,3})$/i;
const PLACEHOLDER =
  /^(<.*>|\[.*\]|\{.*\}|\$[({]?\w+[)}]?|%\w+%|[x*.…_-]+)$|^your|your[_-]|[_-]here$|\.\.\.$|placeholder/i;
const REFERENCE = /^(~|\.{0,2})(\/[\w.@-]{1,24})+\/?$|^[a-z][a-z\d+]*:\/\/|^(vault|arn):/;

const normal = (name: string) =>
  name
    .slice(0, 200)
    .replace(/([a-z])([A-Z])/g, "$1_$2")
    .replace(/\W/g, "_")
    .toUpperCase();

export const isSecretName = (name: string) => SURELY.test(normal(name)) && !ABOUT_ONE.test(normal(name));

const isReal = (value: string) => !hasUnknown(value) && !PLACEHOLDER.test(value);

/** Whether the value of this variable is itself a secret, and not a setting, a path or a gap to fill. */
export function isSecret(name: string, value: string): boolean {
  if (hasConcealed(value) || value.search(TOKEN) >= 0 || value.match(INLINE_PASSWORD)?.some(isReal)) return true;
  const start = value.trim().slice(0, 500);
  if (!start || !isReal(start) || SETTING.test(start) || REFERENCE.test(start)) return false;
  if (isSecretName(name)) return true;
  const looksRandom = /^\S{16,}$/.test(start) && /\d/.test(start) && /[a-z]/i.test(start);
  return looksRandom && PERHAPS.test(normal(name)) && !ABOUT_ONE.test(normal(name));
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
