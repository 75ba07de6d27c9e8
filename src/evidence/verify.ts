import { existsSync, writeFileSync } from "node:fs";
import { errnoOf, messageOf } from "../errors.ts";
import { chain, encodeHead, type Head, headPath, logPath, readHead, signingKey } from "./head.ts";
import { readLines } from "./read.ts";
import { atOnce, type Steps } from "./steps.ts";

/** `,"hash":"…"}` */
const HASH_FIELD = 75;
const CLOSING = Buffer.from("}");

/** Whether a run's log is as it was written. */
export interface Verification {
  intact: boolean;
  /** `ended`, `open` (the run is live) or `crashed` when intact. Otherwise `changed`, `cut` or `unsigned`. */
  status: Head["state"] | "changed" | "cut" | "unsigned";
  /** How many events were found in order. */
  events: number;
  problem?: string;
}

function* check(head: Head, anchor?: string): Steps<Verification & { hash?: string }> {
  let events = 0;
  let hash = "";
  let isAnchored = anchor === undefined;
  const broken = (status: Verification["status"], problem: string) => ({ intact: false, status, events, problem });
  if (!existsSync(logPath(head.run))) return broken("cut", "the log is missing");
  const lines = readLines(logPath(head.run));
  try {
    let next = lines.next();
    for (; !next.done; next = lines.next()) {
      yield;
      const line = next.value;
      hash = chain(hash, Buffer.concat([line.subarray(0, -HASH_FIELD), CLOSING]));
      isAnchored ||= hash === anchor;
      if (line.subarray(-HASH_FIELD).toString() !== `,"hash":"${hash}"}`) {
        return broken("changed", `line ${events + 1} was changed, added or moved, or lines before it were removed`);
      }
      if (++events === head.seq && hash !== head.hash) return broken("changed", "the log was rewritten");
    }
    if (events < head.seq) return broken("cut", `the log ends after ${events} of ${head.seq} events`);
    const hasMore = events > head.seq || (next.value.length > 0 && head.state === "ended");
    if (hasMore && head.state !== "open") return broken("changed", `lines were added after event ${head.seq}`);
    if (!isAnchored) return broken("changed", "it is signed, but no event has the anchor's hash, so it was replaced");
    return { intact: true, status: head.state, events, hash };
  } finally {
    lines.return(Buffer.alloc(0));
  }
}

/** `anchor` is an event's hash from a copy kept elsewhere. Even the holder of the key cannot rewrite up to that. */
export function* verifying(run: string, anchor?: string): Steps<Verification> {
  let head: Head;
  try {
    head = readHead(run);
  } catch (error) {
    // A system error's own words have a path of the host's, and a server's tenant reads these.
    const why =
      errnoOf(error) && (error as { path?: string }).path ? `it cannot be read (${errnoOf(error)})` : messageOf(error);
    return { intact: false, status: "unsigned", events: 0, problem: `its head cannot be trusted: ${why}` };
  }
  const { hash: _, ...verification } = yield* check(head, anchor);
  return verification;
}

export const verifyLog = (run: string, anchor?: string): Verification => atOnce(verifying(run, anchor));

/** Signs the log of a run whose supervisor died, as it stands, so that nothing can be added to it or cut later. */
export function sealCrashed(run: string): void {
  if (verifyLog(run).status !== "open") return;
  const head = readHead(run);
  const { events, hash } = atOnce(check(head));
  if (hash === undefined) return;
  const sealed = encodeHead({ ...head, seq: events, hash, state: "crashed" }, signingKey());
  writeFileSync(headPath(run), sealed, { flag: "r+" });
}
