/** Where `log` reads events: from the file here, line by line, or from a server, page by page. */
import type { Operator } from "../assessment/operator.ts";
import type { RunEvent } from "../evidence/events.ts";
import { logPath } from "../evidence/head.ts";
import { LogCursor, type OnDamage, readEvents } from "../evidence/read.ts";
import { findRun } from "../sandbox/runs/runs.ts";
import { complain } from "./output.ts";

const MOST_DAMAGE_LISTED = 5;
const PAGE = 10_000;

interface Batch {
  events: Iterable<RunEvent>;
  more: boolean;
  live: boolean;
}

export interface LogSource {
  /** The log so far. It can be gone through more than once. */
  whole(id: string): Promise<Iterable<RunEvent>>;
  /** Each call gives what has come since the one before. */
  tail(id: string): () => Promise<Batch>;
}

function reportDamage(live: boolean): OnDamage {
  let count = 0;
  return (line, kind) => {
    if (kind === "torn" && !live) complain(`line ${line}, the last, is torn and is left out`);
    if (kind === "torn" || ++count > MOST_DAMAGE_LISTED + 1) return;
    complain(count > MOST_DAMAGE_LISTED ? "more lines are damaged" : `line ${line} is damaged and is left out`);
  };
}

export const FILES: LogSource = {
  whole: async (id) => ({ [Symbol.iterator]: () => readEvents(logPath(id), reportDamage(findRun(id).live)) }),
  tail(id) {
    const cursor = new LogCursor(logPath(id), reportDamage(true));
    // Whether it is live is asked first, so that what is written as the run ends is still read.
    return async () => ({ live: findRun(id).live, events: cursor.read(), more: false });
  },
};

export function pagesFrom(operator: Operator): LogSource {
  function tail(id: string) {
    let cursor = 0;
    return async () => {
      const page = await operator.events(id, { cursor, limit: PAGE });
      cursor = page.cursor;
      if (page.damaged > 0) complain(`damaged lines are left out: ${page.damaged}`);
      if (page.torn) complain("the last line is torn and is left out");
      return page;
    };
  }
  async function whole(id: string) {
    const [next, pages] = [tail(id), [] as RunEvent[][]];
    for (let more = true; more; ) {
      const page = await next();
      pages.push(page.events);
      more = page.more;
    }
    return pages.flat();
  }
  return { whole, tail };
}
