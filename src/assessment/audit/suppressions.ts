/** `# cofferdam-ignore RULE[, RULE]: reason`, at the end of a line or above it. */
import type { Place } from "./model.ts";

const MARK = "cofferdam-ignore";
const COMMENT = /(?:(?:^|\s)(?:#|\/\/|\/\*|<!--)|"\/\/": ")[ \t]{0,8}cofferdam-ignore\b(.*)/;
/** What may stand between a suppression and the line that it is for. */
const NO_SETTING = /^\s*(#|\/\/|\/\*|<!--|"\/\/"|```|~~~|$)/;

export interface Suppression {
  rules: string[];
  reason: string;
  at: Place;
}

export class Suppressions {
  readonly all: Suppression[] = [];
  readonly #reasons = new Map<string, string>();
  readonly #seen = new Set<string>();

  collect(file: string, text: string): void {
    if (!text.includes(MARK) || this.#seen.has(file)) return;
    this.#seen.add(file);
    let waiting: Suppression[] = [];
    for (const [index, line] of text.split("\n").entries()) {
      const rest = line.includes(MARK) ? COMMENT.exec(line)?.[1] : undefined;
      if (rest !== undefined) {
        const said = rest
          .slice(0, 500)
          .trim()
          .replace(/(-->|\*\/|",?)$/, "");
        const [names = "", ...words] = said.replace(/^:/, "").split(/:| -- /);
        const rules = names.split(/[\s,]+/).filter(Boolean);
        const suppression = { rules, reason: words.join(":").trim(), at: { file, line: index + 1 } };
        this.all.push(suppression);
        if (suppression.reason) waiting.push(suppression);
      }
      if (NO_SETTING.test(line)) continue;
      for (const { rules, reason } of waiting) {
        for (const rule of rules) this.#reasons.set(`${rule}:${index + 1}:${file}`, reason);
      }
      waiting = [];
    }
  }

  reasonFor(rule: string, { file, line }: Place): string | undefined {
    return this.#reasons.get(`${rule}:${line}:${file}`);
  }
}
