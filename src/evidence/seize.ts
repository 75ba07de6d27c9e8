/** Takes a run's log away from a supervisor that is alive but does not answer. */
import { appendFileSync, copyFileSync, renameSync, truncateSync, writeFileSync } from "node:fs";
import type { EventInput } from "./events.ts";
import { chain, encodeHead, type Head, headPath, logPath, readHead, signingKey } from "./head.ts";
import { parseEvent, readLines } from "./read.ts";
import { verifyLog } from "./verify.ts";

/** Moves `head` on by one event, and gives that event's line. */
export function extend(head: Head, { type, parent = 1, ...fields }: EventInput): string {
  const text = JSON.stringify({
    seq: ++head.seq,
    time: new Date().toISOString(),
    run: head.run,
    type,
    parent,
    ...fields,
  });
  head.hash = chain(head.hash, text);
  if (type === "run.end") head.state = "ended";
  return `${text.slice(0, -1)},"hash":"${head.hash}"}\n`;
}

/**
 * Both files are replaced by copies. The supervisor keeps the old ones open, so whatever it writes when it wakes, and
 * wherever it had stopped, goes nowhere. Gives a `Recorder`, whose `run.end` closes the log; or undefined, if the log
 * has ended. The caller must be the only one to do this.
 */
export function seizeLog(run: string): ((event: EventInput) => number) | undefined {
  const [log, spare] = [logPath(run), `${logPath(run)}.seized`];
  const key = signingKey();
  const replaceHead = (head: Head) => {
    writeFileSync(spare, encodeHead(head, key), { mode: 0o600 });
    renameSync(spare, headPath(run));
  };
  // The head goes first, so that it never names an event that the log's copy lacks.
  const head = readHead(run);
  if (head.state !== "open") return undefined;
  replaceHead(head);
  copyFileSync(log, spare);
  let [whole, last] = [0, Buffer.alloc(0) as Buffer];
  for (last of readLines(spare)) whole += last.length + 1;
  truncateSync(spare, whole);
  renameSync(spare, log);

  // A signature over a log that was changed would vouch for the change.
  const { intact, problem } = verifyLog(run);
  if (!intact) throw new Error(`its log is left as it is: ${problem}`);
  // Allowed traffic is written before it is signed.
  const { seq = 0, hash = "" } = parseEvent(last) ?? {};
  Object.assign(head, { seq, hash });

  return (event) => {
    appendFileSync(log, extend(head, event));
    replaceHead(head);
    return head.seq;
  };
}
