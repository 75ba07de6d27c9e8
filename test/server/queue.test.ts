import { expect, test } from "vitest";
import { Queue } from "../../src/server/fleet/queue.ts";
import { Rates } from "../../src/server/rates.ts";

test("tenants take turns, a caller who leaves is dropped, and a full queue is a 503", async () => {
  const queue = new Queue({ starting: 1, queue: 5 });
  const [order, leaving, staying] = [[], new AbortController(), new AbortController()];
  const add = (name, { signal } = staying) => queue.run(name[0], async () => order.push(name), signal);
  const tasks = [add("a1"), add("a2"), add("a3", leaving), add("a4"), add("a5"), add("b1"), add("b2")];
  leaving.abort("gone");
  const refused = (await Promise.allSettled(tasks)).flatMap(({ reason }) => reason ?? []);
  expect(refused).toEqual(["gone", expect.objectContaining({ status: 503, retryAfter: 5 })]);
  expect(order).toEqual(["a1", "a2", "b1", "a4", "a5"]);
});

test("a rate's refusal says when the next would pass, and it does", () => {
  const rates = new Rates("starts a minute", 60_000);
  for (let taken = 0; taken < 6; taken++) rates.take("a", 6, 0);
  expect(() => rates.take("a", 6, 0)).toThrow(expect.objectContaining({ status: 429, retryAfter: 10 }));
  rates.take("b", 6, 0);
  rates.take("a", 6, 10_000);
  expect(() => rates.take("a", 6, 10_000)).toThrow(/more than 6 starts a minute/);
  rates.require("c", 6, 0);
  rates.spend("c", 6, 8, 0);
  expect(() => rates.require("c", 6, 0)).toThrow(expect.objectContaining({ retryAfter: 30 }));
});
