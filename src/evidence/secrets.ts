/** What secrets look like, and the names that they go by. */

export const TOKEN = new RegExp(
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
export const URL_PASSWORD = /(?<=:\/\/[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)/g;
export const INLINE_PASSWORD = new RegExp(
  String.raw`${URL_PASSWORD.source}|(?<=[;?&, ](?:password|pwd|token|api_?key)=)[^\s;&,]+`,
  "gi",
);

const SECRET_WORD =
  "(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|(API|ACCESS|SECRET|PRIVATE|ENCRYPTION|SIGNING|MASTER|ADMIN|AUTH|APP)_?KEY)";
const SURELY = new RegExp(`${SECRET_WORD}$|(^|_)(PASS|PAT|CREDENTIALS?|SECRET_KEY_BASE)$|_PWD?$`);
const PERHAPS = new RegExp(`${SECRET_WORD}S?_|(^|_)(KEY|AUTH|AUTHORIZATION|SALT)$`);
const ABOUT_ONE = /_(FILE|PATH|DIR|URL|URI|NAME|ID|ARN|REF|ENDPOINT|HOST|HEADER)$|PUBLIC|PUBLISHABLE|GPG_KEY|TOKENIZER/;

const SETTING = /^(true|false|yes|no|on|off|none|null|required|optional|enabled|disabled|\d{1,3})$/i;
export const PLACEHOLDER =
  /^(<.*>|\[.*\]|\{.*\}|\$[({]?\w+[)}]?|%\w+%|[x*.…_-]+)$|^your|your[_-]|[_-]here$|\.\.\.$|placeholder/i;
const REFERENCE = /^(~|\.{0,2})(\/[\w.@-]{1,24})+\/?$|^[a-z][a-z\d+]*:\/\/|^(vault|arn):/;

const normal = (name: string) =>
  name
    .slice(0, 200)
    .replace(/([a-z])([A-Z])/g, "$1_$2")
    .replace(/\W/g, "_")
    .toUpperCase();

export const isSecretName = (name: string) => SURELY.test(normal(name)) && !ABOUT_ONE.test(normal(name));

/** Whether its name gives a value away as a secret, and it is no setting, path or gap to fill. */
export function isSecretByName(name: string, value: string): boolean {
  if (!value || PLACEHOLDER.test(value) || SETTING.test(value) || REFERENCE.test(value)) return false;
  if (isSecretName(name)) return true;
  const looksRandom = /^\S{16,}$/.test(value) && /\d/.test(value) && /[a-z]/i.test(value);
  return looksRandom && PERHAPS.test(normal(name)) && !ABOUT_ONE.test(normal(name));
}
