import fc from "fast-check";
import { expect, test } from "vitest";
import { RuleCounter } from "../../../src/evidence/tripwires/rules.ts";
import { resolvePolicy } from "../../../src/policy/load.ts";

const refusal = { type: "egress", decision: "deny", target: "Drop.example.test:443" };
const counter = (rule) => new RuleCounter(resolvePolicy({ tripwires: { rules: [rule] } }).tripwires.rules[0]);

test("a rule goes off exactly when enough events fall within its window", () => {
  const steps = fc.array(fc.tuple(fc.nat(12), fc.integer({ min: 1, max: 4 })), { maxLength: 30 });
  const agrees = (count, events) => {
    const rule = counter({ when: { decision: "deny" }, count, within: "10ms", action: "alert" });
    let [now, times] = [0, []];
    for (const [wait, weight] of events) {
      now += wait;
      times = [...times, ...Array(weight).fill(now)].filter((time) => now - time <= 10);
      expect(rule.add(refusal, weight, now)).toBe(times.length >= count);
      if (times.length >= count) times = [];
    }
  };
  fc.assert(fc.property(fc.integer({ min: 1, max: 8 }), steps, agrees), { seed: 6 });
});

test.each([
  [{ target: "drop.example.test" }, true],
  [{ target: "*.EXAMPLE.test:443" }, true],
  [{ target: "example.test" }, false],
  [{ target: "drop.example.test:80" }, false],
  [{ type: "dns", decision: "deny" }, false],
  [{ type: "egress", decision: "allow" }, false],
])("%j matches a refusal: %s", (when, matches) => {
  expect(counter({ when, action: "kill" }).add(refusal, 1, 0)).toBe(matches);
});

test.each([
  [{ rules: [{ when: {}, action: "kill" }] }, /would match every event/],
  [{ rules: [{ when: { type: "egres" }, action: "kill" }] }, /rules\[0\]\.when\.type/],
  [{ rules: [{ when: { type: "dns" }, within: 10, action: "kill" }] }, /with its unit/],
  [{ rules: [{ when: { type: "dns" } }] }, /action/],
  [{ modelHosts: ["https://llm.example.test"] }, /no scheme, port or wildcard/],
  [{ decoys: { sent: "ignore" } }, /alert, freeze/],
])("%j is refused", (tripwires, message) => {
  expect(() => resolvePolicy({ tripwires })).toThrow(message);
});

test("a preset names its model host", () => {
  const { tripwires } = resolvePolicy({ preset: "gemini:login", tripwires: { modelHosts: ["LLM.example.test."] } });
  expect(tripwires.modelHosts).toEqual(["llm.example.test", "cloudcode-pa.googleapis.com"]);
});

test("so does a credential for a known one, which a mere egress rule does not", () => {
  const egress = { allow: ["api.openai.com", "api.example.test"] };
  const credentials = { KEY: { from: "env:KEY", hosts: egress.allow } };
  expect(resolvePolicy({ egress, credentials }).tripwires.modelHosts).toEqual(["api.openai.com"]);
  expect(resolvePolicy({ egress }).tripwires.modelHosts).toEqual([]);
});
