/** G9: a held action happens only after its own approval, once. The action is a request that a real server counts. */
import { dirname, join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { held, outcomes, PATIENT } from "../support/approvals.ts";
import { startUpstream } from "../support/upstream.ts";
import { CLI, cli, directory, logOf, on, pods, STATE, sandbox, startCli, TIERS, target } from "./harness.ts";

const api = await startUpstream({ protocol: "http" });
const egress = { ...api.egress, allow: [`GET ${api.authority}`], ask: [`POST ${api.authority}`] };
const post = (body) => `curl -s -w ' %{http_code}' -d ${body} ${api.url}/orders`;
const received = () => api.requests.filter(({ method }) => method === "POST").map(({ body }) => body);

beforeEach(() => void api.requests.splice(0));
afterAll(() => api.close());

describe.each(TIERS)("on %s", (tier) => {
  let box: Awaited<ReturnType<typeof sandbox>>;
  beforeAll(async () => {
    const authorization = { allow: [{ tool: "Read" }], deny: [{ tool: "Delete" }] };
    const policy = { egress, authorization, approvals: { hook: true }, mounts: pods.processesOf ? [] : [dirname(CLI)] };
    box = await sandbox(tier, policy, { shared: true });
  });

  test("G9: of racing approvals one counts, and it releases only its own request", async () => {
    const twins = [box.sh(post("one")), box.sh(post("one"))];
    const [first, second] = await held(box, 2);
    expect(first.digest).toBe(second.digest);
    expect(received()).toEqual([]);

    const racers = await Promise.all([1, 2, 3].map(() => cli(["approve", first.id])));
    expect(racers.map(({ exitCode }) => exitCode).sort()).toEqual([0, 125, 125]);
    expect((await Promise.race(twins)).stdout).toBe("ok 200");
    expect(box.approvals()).toEqual([second]);
    await box.deny(second.id, { reason: "once is enough" });
    expect((await Promise.all(twins)).map(({ stdout }) => stdout).join()).toMatch(/once is enough.* 403/s);
    expect(received()).toEqual(["one"]);

    const events = box.events();
    const [approval, ...others] = outcomes(events).filter(({ id }) => id === first.id);
    expect(others).toEqual([]);
    const via = target.isServer ? "api" : "cli";
    expect(approval).toMatchObject({ decision: "allow", via, by: expect.any(String), parent: first.seq });
    expect(events.find(({ parent }) => parent === approval.seq)).toMatchObject({ type: "egress", decision: "allow" });
  });

  test("G9: a client that has gone withdraws its request", async () => {
    const client = box.spawn(["sh", "-c", `exec ${post("gone")}`]);
    const [{ id }] = await held(box);
    client.kill("SIGKILL");
    await held(box, 0);
    await expect(box.approve(id)).rejects.toThrow(/whoever asked has gone/);
    expect(received()).toEqual([]);
  });

  test("a sandbox cannot approve, even with Cofferdam itself, the state directory's path and the id", async () => {
    const request = box.sh(post("self"));
    const [{ id }] = await held(box);
    const inside = await box.exec([process.execPath, CLI, "approve", id], { env: { COFFERDAM_HOME: STATE } });
    expect(inside).toMatchObject({ exitCode: 125, stderr: expect.stringMatching(/is not held/) });
    expect((await box.sh(`test -e ${join(STATE, "runs", box.id, "control")}`)).exitCode).toBe(1);
    expect(received()).toEqual([]);

    expect((await cli(["approve", id])).exitCode).toBe(0);
    expect((await request).stdout).toBe("ok 200");
  });

  test("a hook inside puts its call in the run's log, as the cause of what follows", async () => {
    const hook = (tool) =>
      `echo '{"tool_name":"${tool}","tool_input":{}}' | curl -sS --fail-with-body -d @- hook.cofferdam.invalid`;
    const command = `echo '{"tool_name":"Bash","tool_input":{"command":"x"}}' | ${process.execPath} ${CLI} hook`;
    const agent = box.sh(`${hook("Delete")}; ${hook("Read")} && ${command} && curl -s ${api.url}/after; true`);
    const [approval] = await held(box);
    expect(approval.shown.from).toMatch(/workload's word/);
    await box.approve(approval.id);
    expect((await agent).stdout).toMatch(/^this tool call is denied: .*\nok$/);

    const events = box.events();
    const chain = [events.findLast(({ path }) => path === "/after")];
    while (chain[0].parent > 1) chain.unshift(events[chain[0].parent - 1]);
    const types = chain.map(({ type }) => type).filter((type) => type !== "dns");
    expect(types).toEqual(["exec", "tool", "approval", "tool", "exec", "egress"]);
    expect(chain[1]).toMatchObject({ target: "Bash", hook: "sandbox" });
  });

  test("G9: no answer in time is a denial, and a late approval does nothing", async () => {
    const ids = [];
    const onApproval = ({ id }) => void ids.push(id);
    const brief = await sandbox(tier, { egress, approvals: { timeout: "200ms" } }, { onApproval });
    expect((await brief.sh(post("late"))).stdout).toMatch(/nobody approved it within 200ms.* 403/s);
    const late = await cli(["approve", ids[0], "--uses", "5"]);
    expect(late).toMatchObject({ exitCode: 125, stderr: expect.stringMatching(/nobody approved.*did nothing/) });
    expect((await brief.sh(post("late"))).stdout).toMatch(/403$/);
    expect(received()).toEqual([]);
  });

  test.for(["kill", "SIGKILL"])("G9: what is held when the run ends by %s never happens", async (way) => {
    const policy = join(directory({ "policy.json": JSON.stringify({ egress }) }), "policy.json");
    const run = startCli(["run", ...on(tier), "--policy", policy, "--", "sh", "-c", post("killed")], {
      cwd: directory(),
    });
    await run.until(/an action is held. In another terminal/, "stderr");
    const [{ id, run: runId }] = await held();
    if (way === "kill") await cli(["kill", runId]);
    else run.child.kill(way);
    expect((await run.done).stderr).not.toContain(id.slice(0, 8));

    expect((await cli(["approve", id])).exitCode).toBe(125);
    const isSupervised = way === "kill" || target.isServer;
    expect(outcomes(await logOf(runId))).toMatchObject(isSupervised ? [{ id, decision: "deny", via: "end" }] : []);
    await expect.poll(async () => (await cli(["ps", "--json"])).stdout, PATIENT).not.toContain(runId);
    expect(received()).toEqual([]);
  });
});
