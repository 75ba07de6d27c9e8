// `log verify` on a log and on one ten times as long. It has to stream, and take linear time.
import { spawnSync } from "node:child_process";
import { createPrivateKey, hash, sign } from "node:crypto";
import { appendFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { compare, heading, row } from "../compare.mjs";

const CLI = fileURLToPath(new URL("../../dist/cofferdam.cjs", import.meta.url));
const SIZES = [100_000, 1_000_000];
const PEAK = "data:text/javascript,process.on('exit',()=>console.error(process.resourceUsage().maxRSS))";

/** In the format that docs/log.md describes, which is far quicker than a million real requests. */
function writeLog(home, run, events) {
  mkdirSync(join(home, "runs", run));
  let last = "";
  let lines = "";
  for (let seq = 1; seq <= events; seq++) {
    const request = { decision: "allow", target: "api.example.test:443", method: "GET", path: `/items/${seq}` };
    const text = JSON.stringify({ seq, time: new Date().toISOString(), run, type: "egress", parent: 1, ...request });
    last = hash("sha256", last + text);
    lines += `${text.slice(0, -1)},"hash":"${last}"}\n`;
    if (seq % 1000 > 0) continue;
    appendFileSync(join(home, "runs", run, "events.jsonl"), lines);
    lines = "";
  }
  const head = { version: 1, run, seq: events, hash: last, state: "ended" };
  const key = createPrivateKey({ key: JSON.parse(readFileSync(join(home, "keys/log.json"))).key, format: "jwk" });
  const signature = sign(null, Buffer.from(JSON.stringify(Object.values(head))), key).toString("base64");
  writeFileSync(join(home, "heads", `${run}.json`), JSON.stringify({ ...head, signature }));
  return run;
}

export async function log() {
  heading("log verify");
  const scratch = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const [home, cwd] = [join(scratch, "state"), mkdtempSync(join(scratch, "work-"))];
  const cofferdam = (...words) => {
    const options = { cwd, env: { PATH: process.env.PATH, COFFERDAM_HOME: home }, encoding: "utf8" };
    const { status, stdout, stderr } = spawnSync(process.execPath, ["--import", PEAK, CLI, ...words], options);
    if (status !== 0) throw new Error(`cofferdam ${words.join(" ")} failed: ${stdout}${stderr}`);
    return Number(stderr) / 1024;
  };
  try {
    // This makes the key.
    cofferdam("run", "--profile", "trusted", "--", "true");
    const runs = SIZES.map((size, index) => [
      `${size.toLocaleString("en")} events`,
      writeLog(home, `${index}`.repeat(12), size),
    ]);
    const peaks = {};
    const [short, long] = await compare(Object.fromEntries(runs), 3, "ms", (run) => {
      const began = performance.now();
      peaks[run] = cofferdam("log", "verify", run);
      return performance.now() - began;
    });
    for (const [name, run] of runs) row(`${name}, peak memory`, peaks[run], "MiB");
    const [small, large] = runs.map(([, run]) => peaks[run]);
    return [
      { name: "log verify: time for ten times the events", ratio: long / short, most: 11 },
      { name: "log verify: memory for ten times the events", ratio: large / small, most: 2 },
    ];
  } finally {
    rmSync(scratch, { recursive: true });
  }
}
