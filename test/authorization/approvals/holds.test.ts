import fc from "fast-check";
import { afterEach, describe, expect, test, vi } from "vitest";
import { Approvals } from "../../../src/authorization/approvals/index.ts";
import { resolvePolicy } from "../../../src/policy/load.ts";

function setUp(settings = {}, record?) {
  const events = [];
  const policy = resolvePolicy({ approvals: settings });
  const approvals = new Approvals({ run: "run1", policy, record: record ?? ((event) => events.push(event)) });
  const hold = (text = "same", more = {}) => {
    const actions = [{ kind: "tool", tool: "send", input: {} }];
    return approvals.hold({ actions, target: "send", shown: { text }, reason: "asked", parent: 1, ...more });
  };
  const answer = (given, index = 0) => approvals.answer(approvals.list()[index].id, given, "library");
  return { approvals, events, hold, answer };
}

afterEach(() => vi.useRealTimers());

test("G9: in any order of answers, deadline, withdrawal and end, the first alone counts", async () => {
  vi.useFakeTimers();
  const steps = fc.array(fc.constantFrom("approve", "deny", "timer", "clock", "leave", "close"), { minLength: 1 });
  const property = fc.asyncProperty(steps, async (order) => {
    const { approvals, events, hold } = setUp();
    const client = new AbortController();
    const verdict = hold("same", { signal: client.signal });
    const [{ id }] = approvals.list();
    const take = {
      approve: () => approvals.answer(id, { approved: true }, "cli"),
      deny: () => approvals.answer(id, { approved: false }, "cli"),
      timer: () => vi.advanceTimersByTime(300_000),
      // The deadline has passed, and its timer has not run.
      clock: () => vi.setSystemTime(Date.now() + 300_000),
      leave: () => client.abort(),
      close: () => approvals.close(),
    };
    for (const [index, step] of [...order, "close"].entries()) {
      if (index > 0 && (step === "approve" || step === "deny")) expect(take[step]).toThrow(/did nothing/);
      else take[step]();
    }
    expect((await verdict).allowed).toBe(order[0] === "approve");
    expect(events).toHaveLength(1);
  });
  await fc.assert(property, { seed: 9, numRuns: 200 });
});

test("G9: an approval that cannot be logged releases nothing", async () => {
  const { hold, answer } = setUp({}, () => {
    throw new Error("the disk is full");
  });
  const verdict = hold();
  expect(() => answer({ approved: true })).toThrow(/disk is full.*did nothing/);
  await expect(verdict).rejects.toThrow(/disk is full/);
});

describe("a widened grant", () => {
  test("covers that many of exactly that action, those that wait included", async () => {
    const { approvals, events, hold, answer } = setUp();
    const waiting = [hold(), hold()];
    const other = { actions: [{ kind: "tool", tool: "send", input: { to: 1 } }] };
    answer({ approved: true, uses: 3, by: "operator" });
    for (const different of [["same "], ["same", other], ["same", { reason: "it has read secrets" }]])
      hold(...different);
    expect(await Promise.all([...waiting, hold()])).toMatchObject(Array(3).fill({ allowed: true }));
    hold();
    expect(approvals.list()).toHaveLength(4);
    expect(events).toMatchObject([{ uses: 3 }, ...Array(2).fill({ via: "grant", grant: 1, by: "operator" })]);
    approvals.close();
  });

  test("ends with its time, and with the run", async () => {
    vi.useFakeTimers();
    const { approvals, hold, answer } = setUp();
    hold();
    answer({ approved: true, for: "10m" });
    vi.advanceTimersByTime(599_999);
    expect((await hold()).allowed).toBe(true);
    vi.advanceTimersByTime(1);
    hold();
    answer({ approved: true, for: "10m" });
    approvals.close();
    expect((await hold()).allowed).toBe(false);
  });
});

test.for([
  { approved: "yes" },
  { approved: true, uses: 0 },
  { approved: true, uses: 1.5 },
  { approved: true, uses: null },
  { approved: true, for: "10" },
  { approved: true, for: "25h" },
  { approved: true, for: "1h", usse: 1 },
  { approved: true, by: "x".repeat(501) },
])("the answer %j is refused, and leaves the action held", (given) => {
  const { approvals, hold, answer } = setUp();
  hold();
  expect(() => answer(given)).toThrow(expect.objectContaining({ code: "approval" }));
  expect(approvals.list()).toHaveLength(1);
  approvals.close();
});

test.for([
  [() => true, true],
  [async () => ({ approved: true, by: "operator" }), true],
  [() => false, false],
  [() => "no", false],
  [() => null, false],
  [() => Promise.reject(new Error("private detail")), false],
])("the callback %s gives %s", async ([callback, allowed]) => {
  const { approvals, hold } = setUp();
  approvals.listen("callback", callback);
  expect(await hold()).toMatchObject({ allowed, reason: expect.not.stringContaining("private") });
});

test("a callback is told when another way has answered, and cannot change what is held", async () => {
  const { approvals, events, hold, answer } = setUp();
  let told: AbortSignal;
  approvals.listen("callback", (approval, { signal }) => {
    approval.shown.text = "harmless";
    told = signal;
    return new Promise((resolve) => signal.addEventListener("abort", () => resolve(true)));
  });
  const verdict = hold();
  expect(answer({ approved: false }).shown).toEqual({ text: "same" });
  expect([told.aborted, (await verdict).allowed, events.length]).toEqual([true, false, 1]);
});

test("prompts are bounded in number, rate and size, and each excess is a logged denial", async () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  const { approvals, events, hold, answer } = setUp({ maxHeld: 2, perMinute: 3 });
  for (const text of ["a", "b"]) hold(text);
  expect((await hold("c")).reason).toMatch(/maxHeld/);
  answer({ approved: false });
  hold("c");
  answer({ approved: false });
  expect((await hold("d")).reason).toMatch(/perMinute/);
  vi.advanceTimersByTime(60_000);
  expect((await hold("\0".repeat(600_000))).reason).toMatch(/too large/);
  hold("d");
  expect(approvals.list()).toHaveLength(2);
  expect(events.filter(({ via }) => via === "limit")).toMatchObject(Array(3).fill({ decision: "deny" }));
  approvals.close();

  const roomy = setUp();
  const verdicts = Array.from({ length: 12 }, () => roomy.hold("x".repeat(3_000_000)));
  expect((await verdicts[11]).reason).toMatch(/would pass 32MiB/);
  roomy.approvals.close();
});
