/** `approvals --watch`: one prompt at a time, which only what is typed after it appeared can answer. */
import { createInterface } from "node:readline/promises";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { describeAccount } from "../account.ts";
import type { Approval, ApprovalAnswer } from "../authorization/approvals/types.ts";
import { CofferdamError, messageOf } from "../errors.ts";
import type { Operator } from "../sandbox/control/operator.ts";

import { allHeld, requireOwnTerminal, viewOf } from "./approver.ts";
import { complain, printLines, toJson } from "./output.ts";

const POLL_MS = 250;
/** Keys count only after this long a silence, so that those meant for something else run out first. */
const QUIET_MS = 600;
/** Undoes hidden text and other character sets, which a workload that has ended may have left on. */
const PLAIN = "\x1b[0m\x1b(B\x0f";
const HELP = [
  "  y          approve it, once          n [REASON]  deny it",
  "  y 5        and 4 more exactly alike  v           view it whole",
  "  y 10m      and all alike, for 10m    s           skip it; Ctrl-C quits",
];

/** The terminal's input, which is thrown away except while a question is open. */
class Keyboard {
  #lastKey = 0;

  constructor() {
    process.stdin.setRawMode(true).on("data", (keys) => {
      this.#lastKey = performance.now();
      if (keys.includes("\x03")) this.#quit(130);
    });
    process.stdin.once("end", () => this.#quit(0));
  }

  #quit(code: number): never {
    process.stdout.write("\n");
    process.exit(code);
  }

  /** Undefined if `signal` fires first. What was typed of the line is then lost. */
  async ask(question: string, signal?: AbortSignal): Promise<string | undefined> {
    this.#lastKey = performance.now();
    while (performance.now() - this.#lastKey < QUIET_MS) {
      await sleep(50);
      // Timers run before input is read, and keys may have queued while this process was stopped.
      await nextTurn();
    }
    if (signal?.aborted) return undefined;
    const reader = createInterface({ input: process.stdin, output: process.stdout, historySize: 0 });
    const quit = () => this.#quit(0);
    try {
      return await reader.once("close", quit).question(question, { signal });
    } catch (error) {
      if (signal?.aborted) return undefined;
      throw error;
    } finally {
      reader.off("close", quit).close();
      process.stdin.setRawMode(true).resume();
    }
  }
}

function parseAnswer(line: string): ApprovalAnswer | undefined {
  const denial = /^no?(?:\s+(.*))?$/i.exec(line);
  if (denial) return { approved: false, reason: denial[1] };
  const approval = /^y(?:es)?(?:\s+(?:(\d+)|(\d\S*)))?$/i.exec(line);
  return approval
    ? { approved: true, uses: approval[1] ? Number(approval[1]) : undefined, for: approval[2] }
    : undefined;
}

/** Gives false if the action ceased to be held before it was answered here. */
async function prompt(operator: Operator, approval: Approval, keyboard: Keyboard, gone: AbortSignal): Promise<boolean> {
  const show = async (whole: boolean) => {
    const { lines, cut } = await viewOf(operator, approval, whole);
    requireOwnTerminal();
    process.stdout.write(`${PLAIN}\n`);
    await printLines(lines);
    return cut;
  };
  for (let cut = await show(false); ; ) {
    const line = (await keyboard.ask(`Approve ${approval.id.slice(0, 8)}? [y, n, v, s, ?] `, gone))?.trim();
    if (line === undefined) return false;
    if (/^s$/i.test(line)) return true;
    const answer = parseAnswer(line);
    if (/^v$/i.test(line) || (answer?.approved && cut)) {
      cut = await show(true);
      if (answer) await printLines(["Some of it had been cut. That is all of it: answer again."]);
    } else if (!answer) {
      await printLines(HELP);
    } else {
      requireOwnTerminal();
      try {
        await operator.answer(approval.id, { ...answer, by: describeAccount() }, { via: "cli" });
        await printLines([answer.approved ? "Approved." : "Denied."]);
        return true;
      } catch (error) {
        if (!(error instanceof CofferdamError)) throw error;
        complain(messageOf(error));
      }
    }
  }
}

/** Fires once the action is no longer held. */
function whenGone(operator: Operator, approval: Approval): AbortController {
  const gone = new AbortController();
  const look = async () => {
    while (!gone.signal.aborted) {
      const { held } = await operator.approvals({ run: approval.run });
      if (!held.some(({ id }) => id === approval.id)) return;
      await sleep(POLL_MS);
    }
  };
  void look().finally(() => gone.abort());
  return gone;
}

export async function watch(operator: Operator, json = false): Promise<void> {
  const keyboard = !json && process.stdin.isTTY && process.stdout.isTTY;
  requireOwnTerminal(keyboard ? undefined : [1]);
  const keys = keyboard ? new Keyboard() : undefined;
  if (keys) await printLines(["Waiting for held actions. Ctrl-C quits."]);
  let seen: string[] = [];
  while (process.stdout.writable) {
    const held = await allHeld(operator);
    const next = held.find(({ id }) => !seen.includes(id));
    seen = held.map(({ id }) => id).filter((id) => id === next?.id || seen.includes(id));
    if (!next) {
      await sleep(POLL_MS);
    } else if (keys) {
      process.stdout.write("\x07");
      const gone = whenGone(operator, next);
      const answered = await prompt(operator, next, keys, gone.signal).finally(() => gone.abort());
      // The answer that a person is about to type lands here, and not on the next action.
      if (!answered) await keys.ask(`${next.id.slice(0, 8)} is no longer held. Press Enter to go on. `);
    } else {
      const lines = json ? [toJson(next)] : [...(await viewOf(operator, next)).lines, ""];
      requireOwnTerminal([1]);
      await printLines(lines);
    }
  }
}
