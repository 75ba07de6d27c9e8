/** Reads SQL with PostgreSQL's own parser. It runs in the supervisor for short texts, and in a thread for long ones. */
import { hasSqlDetails, loadModule, parseSync } from "libpg-query";
import { classify, type Statement } from "./classify.ts";
import type { Problem } from "./problem.ts";

/** The tree takes some hundred bytes for each token, and each statement and table is then decided on. */
const MOST = { tokens: 1 << 20, statements: 10_000, names: 50_000 };

/** Plain data, which can leave a thread. */
export type Reading = { statements: Statement[] } | { problem: ConstructorParameters<typeof Problem> };

const tooLarge = (what: string): Reading => ({
  problem: ["tooLarge", `the statement has over ${what}`, { hint: "Split it up, or send the data by COPY." }],
});

function hasTooManyTokens(text: string): boolean {
  const token = /[\w\x80-\uffff]+|\S/g;
  let count = 0;
  while (count <= MOST.tokens && token.test(text)) count++;
  return count > MOST.tokens;
}

const namesIn = ({ deeds, prepares }: Statement): number =>
  deeds.reduce((sum, { tables }) => sum + 1 + tables.length, prepares ? namesIn(prepares.statement) : 0);

export const loadParser = () => loadModule();

export function parse(text: string): Reading {
  if (text.length > MOST.tokens && hasTooManyTokens(text)) return tooLarge(`${MOST.tokens} words and signs`);
  try {
    const trees = text === "" ? [] : (parseSync(text).stmts ?? []);
    if (trees.length > MOST.statements) return tooLarge(`${MOST.statements} parts`);
    const statements = trees.map(({ stmt }) => classify(stmt));
    const names = statements.reduce((sum, statement) => sum + namesIn(statement), 0);
    return names > MOST.names ? tooLarge(`${MOST.names} commands and tables`) : { statements };
  } catch (error) {
    const details = hasSqlDetails(error) ? error.sqlDetails : undefined;
    if (!details || /^(?:stack depth limit|memory exhausted)/.test(details.message)) {
      return { problem: ["tooDeep", "the statement is too deeply nested to be read", { hint: "Split it up." }] };
    }
    const more = { said: details.message.slice(0, 1000), position: details.cursorPosition + 1 };
    return { problem: ["syntax", "the statement does not parse", more] };
  }
}
