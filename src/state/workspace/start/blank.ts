/** Takes the logins out of a tool's settings. The text has one character for each byte, and may be built to stall a search. */

/** A bare user is a token in an HTTP URL, and in any other a name, as in `ssh://git@`. A proxy may lack its scheme. */
const URL_LOGIN =
  /(https?:\/\/|(?::\/\/|proxy[ \t]{0,9}=[ \t]{0,9}"?)(?=[^ \t\r\n/"@]{0,300}:))[^ \t\r\n/"]{1,2000}@/gi;
/** YAML's formatters move a long value to the lines below its key. */
const FOLDED_TOKEN = /^([ \t]*)["']?npmAuth(?:Token|Ident)["']?:[ \t]*(?:[>|][-+]?[ \t]*)?(?:\r?\n\1[ \t]+\S.*)+/gim;

/** In git's format a section may begin on its first setting's line, and a backslash continues a value. */
const SECTION = /[^\r\n=[]{0,9}\[[^\r\n\]]{0,300}\]/.source;
const VALUE = /(?:.*\\\r?\n)*.*/.source;
const SECRET_KEY =
  /(?:_auth|AuthIdent|extraheader|password|smtppass|token|secret|api[_-]?key)\b(?<!\$\{\w{1,99})["']?[ \t=:]/.source;
/** It holds nothing, and the workload may have the variable. */
const VARIABLE = /[ \t=:]*["']?\$\{\w+(?:\?|:?-)?\}/.source;
const HELPER_WITH_SECRET = /helper[ \t]*=(?=.*password=)/.source;
const SECRET_SETTING = new RegExp(
  `^(${SECTION})?[^\\r\\n=]{0,300}?(?:${SECRET_KEY}(?!${VARIABLE})|${HELPER_WITH_SECRET})${VALUE}`,
  "gim",
);

/** Undefined if there are none. */
export function blank(text: string): Buffer | undefined {
  const blanked = text.replace(URL_LOGIN, "$1").replace(FOLDED_TOKEN, "").replace(SECRET_SETTING, "$1");
  return blanked === text ? undefined : Buffer.from(blanked, "latin1");
}
