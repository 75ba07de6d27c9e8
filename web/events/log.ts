import { useEffect, useState } from "preact/hooks";
import type { RowPage } from "../../src/dashboard/wire.ts";
import { get, pause } from "../server.ts";
import { Tree } from "./model.ts";

export interface Log {
  /** It grows in place. */
  tree: Tree;
  /** All that had been written has arrived, at least once. */
  loaded?: boolean;
  /** No further event will come. */
  ended?: boolean;
  damaged: number;
  torn?: boolean;
  error?: Error;
}

/** Reads a run's log, and follows it to its end. Each event is sent once. */
export function useLog(run: string): Log {
  const [log, setLog] = useState<Log>(() => ({ tree: new Tree(), damaged: 0 }));
  useEffect(() => {
    let isWanted = true;
    void (async () => {
      for (let [now, cursor] = [log, 0]; isWanted && !now.ended; ) {
        let isBehind = false;
        try {
          const page = await get<RowPage>(`/runs/${run}/events?cursor=${cursor}`);
          for (const row of page.rows) now.tree.add(row);
          [cursor, isBehind] = [page.cursor, page.more];
          const [loaded, ended] = [now.loaded || !page.more, !page.more && !page.live];
          now = { tree: now.tree, loaded, ended, damaged: now.damaged + page.damaged, torn: page.torn };
        } catch (error) {
          now = { ...now, error: error as Error };
        }
        setLog(now);
        if (!isBehind) await pause();
      }
    })();
    return () => {
      isWanted = false;
    };
  }, [run]);
  return log;
}
