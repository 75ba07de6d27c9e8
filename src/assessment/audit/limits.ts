/** Past these, a file is refused. Below them, time and memory are linear. */
import { type Place, Unreadable } from "./model.ts";

export const MOST_BYTES = 8 * 1024 ** 2;
export const MOST_DEPTH = 100;
export const MOST_VALUES = 500_000;
export const MOST_REFERENCES = 256;

export const tooDeep = (at: Place) => new Unreadable(`it is nested more than ${MOST_DEPTH} deep`, at);

export const tooMany = (at: Place) =>
  new Unreadable(
    `it expands to more than ${MOST_VALUES} values or lines. Split it, or repeat less by aliases and variables`,
    at,
  );

/** Counts what aliases, variables and inheritance multiply, where a short file can stand for a huge one. */
export class Budget {
  #left = MOST_VALUES;

  spend(values: number, at: Place): void {
    this.#left -= values;
    if (this.#left < 0) throw tooMany(at);
  }

  spendText(text: string, at: Place): string {
    this.spend(weightOf(text), at);
    return text;
  }
}

/** Long text counts as several values. */
export const weightOf = (text: string) => 1 + (text.length >> 6);
