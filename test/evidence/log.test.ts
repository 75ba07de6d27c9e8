import { appendFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { FOLD } from "../../src/evidence/fold.ts";
import { chain, headPath, logPath } from "../../src/evidence/head.ts";
import { EventLog } from "../../src/evidence/log.ts";
import { readEvents } from "../../src/evidence/read.ts";
import { sealCrashed, verifyLog } from "../../src/evidence/verify.ts";

const home = mkdtempSync(join(tmpdir(), "cofferdam-log-"));
process.env.COFFERDAM_HOME = home;
afterAll(() => rmSync(home, { recursive: true }));

let count = 0;
function open() {
  const id = `run${count++}`;
  mkdirSync(dirname(logPath(id)), { recursive: true });
  const log = new EventLog(id, { event() {}, failure() {} });
  log.record({ type: "run.start" });
  log.record({ type: "egress", decision: "deny", target: "é.example.test:443", reason: "line\nbreak" });
  return { id, log, path: log.path };
}

test("any change to any byte, and any cut, is detected", () => {
  const { id, log, path } = open();
  log.close({ type: "run.end" });
  const whole = readFileSync(path);
  expect(verifyLog(id)).toEqual({ intact: true, status: "ended", events: 3 });
  fc.assert(
    fc.property(fc.nat(whole.length - 1), fc.integer({ min: 0, max: 255 }), (at, flip) => {
      writeFileSync(
        path,
        flip ? whole.map((byte, index) => (index === at ? byte ^ flip : byte)) : whole.subarray(0, at),
      );
      return !verifyLog(id).intact;
    }),
    { seed: 3, numRuns: 600 },
  );
  for (let length = 0; length < whole.length; length += 37) {
    writeFileSync(path, whole.subarray(0, length));
    expect(verifyLog(id).status).toBe("cut");
  }
});

function rechained(events) {
  let hash = "";
  const lines = events.map(({ hash: _, ...event }) => {
    hash = chain(hash, JSON.stringify(event));
    return `${JSON.stringify({ ...event, hash })}\n`;
  });
  return lines.join("");
}

test("a log that is rewritten with fresh hashes, or given another run's head, is detected", () => {
  const [one, other] = [open(), open()];
  for (const { log } of [one, other]) log.close({ type: "run.end" });
  const events = [...readEvents(one.path)];
  const statusOf = (text) => {
    writeFileSync(one.path, text);
    return verifyLog(one.id).status;
  };
  expect(statusOf(rechained(events)), "the control").toBe("ended");
  expect(statusOf(rechained(events.with(1, { ...events[1], decision: "allow" })))).toBe("changed");
  expect(statusOf(rechained([...events, events[1]]))).toBe("changed");
  writeFileSync(headPath(one.id), readFileSync(headPath(other.id)));
  expect(statusOf(readFileSync(other.path))).toBe("unsigned");
});

test("a crash, even halfway through a line, is no cut, but a cut after it is", () => {
  const { id, log, path } = open();
  log.record({ type: "egress", decision: "allow" });
  appendFileSync(path, '{"seq":4,"ti');
  sealCrashed(id);
  expect(verifyLog(id)).toEqual({ intact: true, status: "crashed", events: 3 });
  expect([...readEvents(path)]).toHaveLength(3);
  writeFileSync(
    path,
    readFileSync(path, "utf8")
      .split(/(?<=\n)/)
      .slice(0, 2)
      .join(""),
  );
  sealCrashed(id);
  expect(verifyLog(id).status).toBe("cut");
  log.close({ type: "run.end" });
});

test("a flood is bounded in the log, and every refusal in it is counted", () => {
  const { log, path } = open();
  for (let n = 0; n < 20_000; n++) log.record({ type: "dns", decision: "deny", target: n % 2 ? "same" : `name${n}` });
  log.close({ type: "run.end" });
  const refusals = [...readEvents(path)].filter(({ type }) => type === "dns");
  expect(refusals.length).toBeLessThan(FOLD.kinds + 2 * FOLD.alike + FOLD.last);
  expect(refusals.reduce((sum, { count = 1 }) => sum + count, 0)).toBe(20_000);
});

test("an event that cannot be written throws, tells the owner once, and fails all later ones", () => {
  const failures = [];
  mkdirSync(dirname(logPath("failing")), { recursive: true });
  const log = new EventLog("failing", { event() {}, failure: (error) => failures.push(error) });
  expect(() => log.record({ type: "run.start", size: 1n })).toThrow(/cannot write the log/);
  expect(() => log.record({ type: "exec" })).toThrow(/cannot write the log/);
  expect(failures).toHaveLength(1);
  log.close({ type: "run.end" });
  // Left open, it would take any line that continues the chain.
  expect(verifyLog("failing")).toMatchObject({ intact: true, status: "crashed" });
});
