/** A run's log, as the API serves it. */
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { text as textOf } from "node:stream/consumers";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { KEY, STATE } from "../harness.ts";
import * as http from "./support.ts";
import { ask, must, server } from "./world.ts";

let run;
beforeAll(async () => {
  ({ id: run } = await must("admin", "create"));
  for (let n = 0; n < 30; n++) await must("admin", "step", { run }, { tool: "think" });
});

test("it is streamed from Last-Event-ID until the run ends", async () => {
  const reply = await http.open(server.url, KEY, "stream", { ids: { run }, headers: { "last-event-id": "30" } });
  await must("admin", "close", { run });
  const sent = [...(await textOf(reply)).matchAll(/^id: \d+\ndata: (.*)$/gm)].map(([, line]) => JSON.parse(line));
  expect(sent).toEqual((await must("admin", "events", { run })).events.slice(30));
  expect(sent.at(-1).type).toBe("run.end");
});

test.each(["verify", "radius", "chain"])("one that is slow to read lets other work go on during %s", async (method) => {
  let now = performance.now();
  const clock = vi.spyOn(performance, "now").mockImplementation(() => (now += 1000));
  onTestFinished(() => clock.mockRestore());
  let turns = 0;
  function count() {
    turns++;
    next = setImmediate(count);
  }
  let next = setImmediate(count);
  await server.operator("acme")[method](run, method === "chain" ? 1 : undefined);
  clearImmediate(next);
  expect(turns).toBeGreaterThan(30);
});

test("one that has lost its head is reported without the server's paths", async () => {
  const head = join(STATE, "heads", `${run}.json`);
  expect(existsSync(head)).toBe(true);
  rmSync(head);
  const [verified, measured] = [await ask("viewer", "verify", { run }), await ask("viewer", "radius", { run })];
  expect(verified.body).toMatchObject({ intact: false, status: "unsigned" });
  expect(verified.text + measured.text).not.toMatch(/heads|COFFERDAM_HOME/);
  expect(measured.text).toContain("is not intact");
});
