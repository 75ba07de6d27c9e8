/**
 * A terminal obeys what is printed to it: it can be made to set the clipboard, write files, or pass commands to the
 * terminal around it. This lets through only text and the sequences that draw, and each of those only once it is whole,
 * so that nothing can be completed by what follows it or by another stream.
 */
import { Transform } from "node:stream";
import { StringDecoder } from "node:string_decoder";

const ESC = "\x1b";
const LONGEST = 8192;
/** Titles, colours, links, progress and prompt marks. */
const HARMLESS_COMMAND = /^(?:[012];|4;|8;|9;4;|1[012];|104|11[012]$|133;)[^\p{Cc}]*$/u;
/** Title reports, which would be typed back as input; moving the window; and printing. */
const HARMFUL_CONTROL = /^(?:(?!(?:1[468]|2[23])(?:;[\d;]*)?t$)[\d;]*t|\??[\d;]*i)$/;
/** The alternate screen, mouse and focus reports, bracketed paste and synchronised output. All are off at first. */
const MODES = ["47", "1047", "1049", "1000", "1002", "1003", "1004", "1006", "2004", "2026"];

type State = "text" | "escape" | "control" | "command" | "string";

export class TerminalFilter {
  #state: State = "text";
  #held = "";
  #styled = false;
  readonly #undo = new Map<string, string>();

  /** What may be shown of the next piece of output. */
  filter(text: string): string {
    let shown = "";
    for (const [piece] of text.matchAll(/\p{Cc}|\P{Cc}+/gu)) {
      let at = 0;
      while (this.#state !== "text" && at < piece.length) shown += this.#step(piece.charAt(at++));
      const rest = piece.slice(at);
      if (rest === ESC) this.#enter("escape");
      // The 8-bit controls open sequences too. ENQ makes a terminal type its answerback.
      else if (rest !== "\x05" && !(rest >= "\x80" && rest <= "\x9f")) shown += rest;
    }
    return shown;
  }

  /** Undoes what the output left set, so that it cannot hide or garble what is printed next. */
  restore(): string {
    return [...this.#undo.values(), this.#styled ? `${ESC}[0m` : ""].join("");
  }

  #enter(state: State, shown = ""): string {
    this.#state = state;
    this.#held = "";
    return shown;
  }

  #step(character: string): string {
    const held = this.#held;
    const isEnd = character === ESC || character === "\x07" || character === "\x9c";
    if (this.#state === "command" && isEnd) {
      const shown = HARMLESS_COMMAND.test(held) ? `${ESC}]${held}${character === "\x07" ? character : `${ESC}\\`}` : "";
      return this.#enter(character === ESC ? "escape" : "text", shown);
    }
    if (character === ESC) return this.#enter("escape");
    if (character === "\x18" || character === "\x1a" || isEnd) return this.#enter("text");
    if (this.#state === "string") return "";
    if (held.length > LONGEST) return this.#enter(this.#state === "command" ? "string" : "text");
    if (this.#state === "escape" && held === "") {
      if (character === "[") return this.#enter("control");
      if (character === "]") return this.#enter("command");
      if ("PX^_k".includes(character)) return this.#enter("string");
      if (character === "\\") return this.#enter("text");
    }
    if (this.#state !== "command") {
      if (character < " " || character > "~") return this.#enter("text");
      if (this.#state === "escape" && character >= "0") return this.#enter("text", this.#escape(held + character));
      if (character >= "@") return this.#enter("text", this.#control(held + character));
    }
    this.#held += character;
    return "";
  }

  #remember(name: string, isSet: boolean, undo: string): void {
    if (isSet) this.#undo.set(name, undo);
    else this.#undo.delete(name);
  }

  #escape(sequence: string): string {
    if (sequence.startsWith("(")) this.#remember("charset", sequence !== "(B", `${ESC}(B`);
    // The others switch the character encoding, after which our UTF-8 would read as 8-bit controls.
    return /^(?:[\w=>]|[()*+#][\w])$/.test(sequence) ? ESC + sequence : "";
  }

  #control(sequence: string): string {
    if (HARMFUL_CONTROL.test(sequence)) return "";
    if (sequence.endsWith("m")) this.#styled = !/^0?m$/.test(sequence);
    if (/^[<>]\d*u$/.test(sequence)) this.#remember("keyboard", sequence.startsWith(">"), `${ESC}[<u`);
    const [, modes = "", action] = /^\?([\d;]+)([hl])$/.exec(sequence) ?? [];
    for (const mode of modes.split(";")) {
      if (MODES.includes(mode)) this.#remember(mode, action === "h", `${ESC}[?${mode}l`);
      if (mode === "25" || mode === "7") this.#remember(mode, action === "l", `${ESC}[?${mode}h`);
    }
    return `${ESC}[${sequence}`;
  }
}

/** The filter for a stream of bytes, which are taken as UTF-8. */
export function filterTerminal(): Transform {
  const decoder = new StringDecoder();
  const filter = new TerminalFilter();
  return new Transform({
    transform: (chunk: Buffer, _encoding, done) => done(null, filter.filter(decoder.write(chunk))),
    flush: (done) => done(null, filter.filter(decoder.end()) + filter.restore()),
  });
}
