import { setTimeout as sleep } from "node:timers/promises";
import { describeAccount } from "../account.ts";
import { serveDashboard } from "../dashboard/index.ts";
import { CofferdamError } from "../errors.ts";
import { runDrawingOn } from "../sandbox/control/terminals.ts";
import { reclaim } from "../sandbox/runs/reclaim.ts";
import { shellWord } from "../text.ts";
import { operatorFor, type ServerFlag } from "./operator.ts";
import { complain, printLines, toJson } from "./output.ts";

const RECLAIM_EVERY_MS = 2000;

export async function ui({ port = "0", json, ...where }: ServerFlag & { port?: string; json?: boolean }) {
  if (!/^\d{1,5}$/.test(port) || Number(port) > 65_535) {
    throw new CofferdamError("run", `--port ${shellWord(port)} is no port`, { fix: "Give a number up to 65535." });
  }
  const run = runDrawingOn([1]);
  if (run !== undefined) {
    throw new CofferdamError("run", `run ${run} can draw on this terminal, and so could forge the link`, {
      fix: "Open another terminal, and run there: cofferdam ui",
    });
  }
  let isFirst = true;
  // A terminal hands a clicked link to the browser as an argument, which every account can read. So the code is apart.
  const onCode = (address: string, code: string) => {
    const words = isFirst
      ? [`The dashboard is at ${address} until you press Ctrl-C.`, `To sign in one browser, paste this code: ${code}`]
      : [`A browser has signed in. For another: ${code}`];
    isFirst = false;
    void printLines(json ? [toJson({ address, code, link: `${address}#code=${code}` })] : words);
  };
  const operator = await operatorFor(where);
  // A wrong address or key is said here, and not in the page.
  await operator.runs();
  const server = await serveDashboard(operator, { port: Number(port), by: describeAccount(), onCode });
  // A kill or an apply that is under way is finished first. A second signal ends the process at once.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.once(signal, () => server.close().closeAllConnections());
  }
  // Every other command does this as it starts. Until then, a run whose supervisor died would keep its credentials.
  for (const told = new Set<string>(); server.listening; await sleep(RECLAIM_EVERY_MS, undefined, { ref: false })) {
    for (const warning of await reclaim()) {
      if (!told.has(warning)) complain(warning);
      told.add(warning);
    }
  }
}
