/** Ends a kernel that is about to take the whole sandbox over its memory limit. A thread sees that during a busy cell. */
import { Worker } from "node:worker_threads";

const WATCH = `
const { budget, busy, mark } = require("node:worker_threads").workerData;
for (;;) {
  Atomics.wait(busy, 0, 0);
  if (Atomics.wait(busy, 0, 1, 20) !== "timed-out" || process.memoryUsage.rss() <= budget) continue;
  try {
    require("node:fs").writeSync(1, "\\0" + Buffer.from(mark).toString().trim() + '<{"type":"memory"}>\\n');
  } finally {
    process.kill(process.pid, "SIGKILL");
  }
}`;

/** Gives a function that takes the mark of the cell that is starting, or nothing once that has ended. */
export function startWatcher(budget: number): (cell?: string) => void {
  const busy = new Int32Array(new SharedArrayBuffer(4));
  const mark = new Uint8Array(new SharedArrayBuffer(64));
  new Worker(WATCH, { eval: true, execArgv: [], workerData: { budget, busy, mark } }).unref();
  return (cell) => {
    if (cell) mark.set(Buffer.from(cell.padEnd(mark.length)));
    Atomics.store(busy, 0, cell ? 1 : 0);
    Atomics.notify(busy, 0);
  };
}
