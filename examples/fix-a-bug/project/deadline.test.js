import assert from "node:assert/strict";
import test from "node:test";
import { deadline } from "./deadline.js";

test("two hours after noon is two o'clock", () => {
  assert.equal(deadline(new Date("2030-01-01T12:00Z"), "2h").toISOString(), "2030-01-01T14:00:00.000Z");
});
