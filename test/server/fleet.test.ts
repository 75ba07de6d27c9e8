import { beforeAll, expect, test } from "vitest";
import { CONTAINER, serve } from "./harness.ts";

let server;
beforeAll(async () => {
  server = await serve({ tenants: { default: { ceiling: CONTAINER, pools: { base: 1 } } } });
});
const sh = async (box, script) => (await box.exec(["sh", "-c", script])).stdout;

test.each(["container", "gvisor"])("on %s, an id outlives a pause, with its files and processes", async (isolation) => {
  const { fleet } = server;
  const caller = server.caller();
  const { hosted, box } = await fleet.create(caller, { policy: { isolation } });
  expect(await sh(box, "pwd; echo kept > file; sleep 1000 >/dev/null 2>&1 & echo $! > pid")).toBe("/home/user\n");
  await fleet.pause(caller, hosted.id);
  await expect(fleet.enter(caller, hosted.id)).rejects.toMatchObject({ status: 409 });
  await fleet.resume(caller, hosted.id);
  const again = await fleet.enter(caller, hosted.id);
  expect(await sh(again.box, "cat file; kill -0 $(cat pid) && echo alive")).toBe("kept\nalive\n");
  const [fork] = await fleet.fork(caller, hosted.id);
  expect(await sh(fork.box, "cat file")).toBe("kept\n");
  const { receipt } = await fleet.end(caller, hosted.id);
  expect(receipt.changes.map(({ path }) => path)).toEqual(["file", "pid"]);
});
