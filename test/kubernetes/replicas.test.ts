/** Two replicas that place their sandboxes on the node. test/server/replicas has all that needs no pod. */
import { Sandbox } from "e2b";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { output } from "../server/e2b/support.ts";
import { startShared } from "../server/replicas/support.ts";
import { startUpstream } from "../support/upstream.ts";
import { describeOnNode, objectsOf, PATIENT, SETTINGS } from "./node.ts";

describeOnNode("E2B's package against two replicas", () => {
  let shared;
  let a;
  let b;
  let sandboxes;
  let runs;
  const pods = async () => (await objectsOf("default", "pods")).map(({ metadata }) => metadata.labels["cofferdam/run"]);

  beforeAll(async () => {
    shared = await startShared({ kubernetes: SETTINGS });
    [a, b] = await Promise.all([shared.start(), shared.start()]);
    const made = await Promise.all([a.create("doomed"), b.create("doomed"), a.create("minted")]);
    sandboxes = await Promise.all(made.map(({ sandboxId }) => Sandbox.connect(sandboxId, b.e2b)));
    runs = await Promise.all(made.map(b.runOf));
  }, 240_000);

  test("a command in the other replica's pod reaches an allowed host with a credential, and is refused another", async () => {
    expect((await pods()).sort()).toEqual(runs.toSorted());
    const [sandbox] = sandboxes;
    const token = await shared.tokenOf(sandbox);
    expect(await shared.isValid(token)).toBe(true);
    expect(await output(sandbox, "env")).not.toContain(token.replace("Bearer ", ""));

    const other = await startUpstream({ host: "other.example.test" });
    onTestFinished(other.close);
    await output(sandbox, `curl -sS ${other.url}/ || true`);
    expect(other.connections()).toBe(0);
    const refused = { decision: "deny", target: expect.stringContaining(other.host) };
    expect(await b.eventsOf(runs[0])).toContainEqual(expect.objectContaining(refused));
  });

  test("with one replica killed, the kill switch ends the agent's pods on both, and the rest of its pods are reaped", async () => {
    const tokens = await Promise.all(sandboxes.map(shared.tokenOf));
    const valid = () => Promise.all(tokens.map(shared.isValid));
    a.child.kill("SIGKILL");
    await a.done;
    expect([await valid(), (await pods()).length], "the control").toEqual([[true, true, true], 3]);

    expect((await b.api("POST", "/kill", { agent: "doomed" })).body).toMatchObject([
      { id: runs[1], problems: [] },
      { id: runs[0], problems: [], forced: true },
    ]);
    expect(await valid()).toEqual([false, false, true]);
    await expect.poll(pods, PATIENT).toEqual([runs[2]]);

    await shared.expire(a);
    await expect.poll(pods, PATIENT).toEqual([]);
    await expect.poll(valid, PATIENT).toEqual([false, false, false]);
    const statuses = ["ended", "ended", "crashed"].map((status) => ({ intact: true, status }));
    expect(await Promise.all(runs.map(b.verify))).toMatchObject(statuses);
    await expect.poll(() => Sandbox.list(b.e2b).nextItems(), PATIENT).toEqual([]);
  });
});
