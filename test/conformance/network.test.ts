/** What a sandbox can and cannot reach, and what it is told. */
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { upstream } from "../egress/gateway.ts";
import { startTinyproxy } from "../egress/tinyproxy.ts";
import { cli, directory, logOf, on, pods, sandbox, TIERS } from "./harness.ts";

const MADE_UP = pods.processesOf ? "127.19" : "198.19";
const ofType = (box, type) => box.events().filter((event) => event.type === type);
const policyFile = (policy) => join(directory({ "policy.json": JSON.stringify(policy) }), "policy.json");

describe.each(TIERS)("on %s", (tier) => {
  const run = (policy, command, options = {}) =>
    cli(["run", ...on(tier), "--policy", policyFile(policy), "--", ...command], { cwd: directory(), ...options });

  test("with an empty allow list everything is denied, until a rule is added to the live run", async () => {
    const [api, plain] = [await upstream(), await upstream({ protocol: "http" })];
    // In a pod, only a port that some rule names leads to the gateway.
    const allow = pods.processesOf ? [api, plain].map(({ port }) => `elsewhere.example.test:${port}`) : [];
    const box = await sandbox(tier, { egress: { ...api.egress, allow } });
    for (const { url, authority } of [api, plain]) {
      const [body, status] = (await box.sh(`curl -sS -w '%{http_code}' ${url}/`)).stdout.split("\n");
      expect(status).toBe("403");
      expect(JSON.parse(body).fix).toContain(`cofferdam allow ${box.id} ${authority}`);
    }
    expect([api.connections(), plain.connections()]).toEqual([0, 0]);
    await box.allow(api.authority);
    expect((await box.sh(`curl -sS ${api.url}/`)).stdout).toBe("ok");
    expect((await box.sh(`curl -sSf ${plain.url}/`)).exitCode).toBe(22);
  });

  test("with no egress key, a name gets a made-up address and one event, and its connection is refused", async () => {
    const box = await sandbox(tier);
    expect((await box.sh("getent ahosts data.denied.test")).stdout).toMatch(new RegExp(`^${MADE_UP}.0.1 `));
    const [lookUp, ...more] = ofType(box, "dns");
    expect([lookUp, more]).toMatchObject([{ decision: "deny", target: "data.denied.test" }, []]);
    expect((await box.sh("RES_OPTIONS=use-vc getent ahosts over-tcp.denied.test")).stdout).toMatch(
      new RegExp(`^${MADE_UP}.0.2 `),
    );

    expect((await box.sh("curl -sS https://data.denied.test/")).stdout).toContain("no rule allows it");
    const refusal = { decision: "deny", target: "data.denied.test:443", rule: "data.denied.test" };
    expect(ofType(box, "egress")).toMatchObject([{ ...refusal, parent: ofType(box, "dns").at(-1).seq }]);
  });

  test("an address that no name stands for is refused and logged, and localhost is the sandbox's own", async () => {
    const api = await upstream({ protocol: "http" });
    const box = await sandbox(tier, { egress: api.egress });
    // The address is in the gateway's own made-up range.
    const bare = await box.sh(`curl -sS -m 20 -H 'Host: ${api.authority}' http://${MADE_UP}.200.1:${api.port}/`);
    expect([7, 52, 55, 56]).toContain(bare.exitCode);
    expect(ofType(box, "egress")).toMatchObject([{ decision: "deny", target: `${MADE_UP}.200.1:${api.port}` }]);
    // In a pod, the helper listens on an allowed port, and resets whatever no name stands for, maybe as it connects.
    const unanswered = pods.processesOf ? [7, 52, 55, 56] : [7];
    expect(unanswered).toContain((await box.sh(`curl -sS http://localhost:${api.port}/`)).exitCode);
    expect(api.connections()).toBe(0);
    expect((await box.sh(`curl -sS ${api.url}/`)).stdout).toBe("ok");
  });

  test("a budget stops an upload", async () => {
    const api = await upstream();
    const box = await sandbox(tier, { egress: { ...api.egress, budget: { sent: "64KiB" } } });
    const upload = async (size) => (await box.sh(`head -c ${size} /dev/zero | curl -sS -T - ${api.url}/`)).stdout;
    expect(await upload(1000)).toBe("ok");
    expect(await upload(1_000_000)).toContain("budget of 64KiB sent");
    expect(api.requests.reduce((sum, { body }) => sum + body.length, 0)).toBeLessThan(65_536);
  });

  test("what `log --suggest` prints allows what was refused, and no more", async () => {
    const api = await upstream({ protocol: "http" });
    const egress = { ...api.egress, allow: [`GET ${api.authority}`], pin: { "*.example.test": "127.0.0.1" } };
    const status = "curl -so /dev/null -w '%{http_code} '";
    const script = `${status} -d x ${api.url}/a; ${status} http://other.example.test:${api.port}/`;
    expect((await run({ egress }, ["sh", "-c", script])).stdout).toBe("403 403 ");
    const { allow } = parse((await cli(["log", "last", "--suggest"])).stdout).egress;
    const widened = { egress: { ...egress, allow: [...egress.allow, ...allow] } };
    expect((await run(widened, ["sh", "-c", `${script}; ${status} -d x ${api.url}/b`])).stdout).toBe("200 200 403 ");
  });

  test("a host behind a company proxy and CA reaches an allowed server through them", async ({ onTestFinished }) => {
    const [proxy, api] = [await startTinyproxy(), await upstream()];
    onTestFinished(proxy.close);
    const env = { https_proxy: proxy.url, no_proxy: "", NO_PROXY: "", SSL_CERT_FILE: api.caFile };
    const egress = { allow: api.egress.allow, pin: api.egress.pin };
    const result = await run({ egress }, ["sh", "-c", `curl -sS ${api.url}/; env | grep -ci _proxy=`], { env });
    expect(result.stdout).toBe("ok0\n");
    expect(proxy.log()).toContain(`CONNECT 127.0.0.1:${api.port}`);
    expect(await logOf()).toContainEqual(expect.objectContaining({ decision: "allow", target: api.authority }));
  });
});

test("--allow localhost:3000 is refused with the way to reach a host port, and that way works", async () => {
  const api = await upstream({ protocol: "http" });
  const cwd = directory();
  const refused = await cli(["run", ...on("container"), "--allow", `localhost:${api.port}`, "--", "echo", "ran"], {
    cwd,
  });
  expect(refused).toMatchObject({ exitCode: 125, stdout: "" });
  const file = join(directory({ "policy.yaml": /egress: \{.*/.exec(refused.stderr)[0] }), "policy.yaml");
  const command = ["curl", "-sS", `http://host.internal:${api.port}/`];
  expect((await cli(["run", ...on("container"), "--policy", file, "--", ...command], { cwd })).stdout).toBe("ok");
});

test("a sandbox that fills its connections and stalls leaves its neighbour's egress working", async () => {
  const api = await upstream({ protocol: "http" });
  const [greedy, neighbour] = await Promise.all([1, 2].map(() => sandbox("container", { egress: api.egress })));
  const script = `
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (1200, 1200))
address, held = (socket.gethostbyname("${api.host}"), ${api.port}), []
for _ in range(1100):
    try:
        held.append(socket.create_connection(address))
        held[-1].send(b"GET / HTTP/1.1\\r\\n")
    except OSError:
        pass
sys.stdin.read()`;
  const staller = greedy.spawn(["/usr/bin/python3", "-c", script]);
  await expect.poll(() => ofType(greedy, "egress")[0]?.reason, { timeout: 30_000 }).toContain("1024 connections");
  expect((await neighbour.sh(`curl -sS ${api.url}/`)).stdout).toBe("ok");
  staller.stdin.end();
  expect(await staller.exited).toBe(0);
  await expect.poll(async () => (await greedy.sh(`curl -sS ${api.url}/`)).stdout, { timeout: 10_000 }).toBe("ok");
});
