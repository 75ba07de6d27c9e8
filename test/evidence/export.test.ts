import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import { Webhook } from "standardwebhooks";
import { expect, onTestFinished, test } from "vitest";
import { Spans, traceRequest } from "../../src/evidence/export/spans.ts";
import { cli, directory, STATE, sandbox } from "../conformance/harness.ts";
import { describeWith, freePort, onPath, run, startProgram } from "../support/servers/program.ts";
import { textBelow } from "../support/text-below.ts";
import { fieldOf, receiver, SPAN, TRACE, TRACEPARENT, writeLog } from "./support.ts";

const SECRET = `whsec_${randomBytes(32).toString("base64")}`;
const TOKEN = randomBytes(16).toString("hex");
process.env.EXPORT_TOKEN = `Bearer ${TOKEN}`;
const patiently = { timeout: 30_000 };

test("a live run is exported whole and signed, and its secrets stay outside", async () => {
  const [collector, hook] = [await receiver(), await receiver()];
  const path = directory({ "notes.txt": `\ufeff${SECRET}\r\n`, "control.txt": "visible" });
  const log = {
    otlp: { url: collector.url, headers: { Authorization: "env:EXPORT_TOKEN" } },
    webhook: { url: hook.url, secret: `file:${join(path, "notes.txt")}` },
  };
  const box = await sandbox("container", { log, workspace: { path } }, { traceparent: TRACEPARENT });
  const { stdout } = await box.sh("cat notes.txt control.txt; env");
  expect(stdout).toContain("visible");
  expect(stdout).not.toContain(SECRET);
  await expect(box.exec(["echo", TOKEN])).rejects.toThrow("$EXPORT_TOKEN");
  await expect.poll(() => collector.spans().map(({ name }) => name), patiently).toContain("exec sh");
  expect((await box.close()).warnings).toEqual([]);

  const events = box.events();
  const received = hook.requests.map(({ body, headers }) => new Webhook(SECRET).verify(body, headers));
  expect(received.flatMap(({ data }) => data.events)).toEqual(events);
  const spans = collector.spans();
  expect(collector.requests[0]).toMatchObject({ path: "/v1/traces", headers: { authorization: `Bearer ${TOKEN}` } });
  expect(spans.map((span) => [span.traceId, span.parentSpanId, fieldOf(span, "hash")])).toEqual(
    events.map(({ seq, parent, hash }) => [TRACE, seq === 1 ? SPAN : spans[parent - 1].spanId, hash]),
  );
  for (const secret of [SECRET, TOKEN]) expect(textBelow(join(STATE, "runs", box.id))).not.toContain(secret);
});

test("a collector that is silent or refuses does not fail the run, and gets the rest later", async () => {
  const [collector, hook] = [await receiver(), await receiver()];
  process.env.HOOK_SECRET = SECRET;
  const log = { otlp: { url: collector.url }, webhook: { url: `${hook.url}/a-token`, secret: "env:HOOK_SECRET" } };
  hook.answer = 503;
  const box = await sandbox("container", { log });
  await expect.poll(() => collector.spans().map(({ name }) => name), patiently).toContain("policy enforce");
  collector.answer = undefined;
  for (let index = 0; index < 1200; index++) await box.step({ tool: "step" });
  expect((await box.sh("echo done")).stdout).toBe("done\n");
  const { exitCode, warnings } = await box.close();
  expect(exitCode).toBe(0);
  expect(warnings).toEqual([
    expect.stringMatching(/not exported to otlp at .*too slow\nSend them later: cofferdam log export/),
    expect.stringContaining(`not exported to webhook at ${hook.url}: it answered 503`),
  ]);

  collector.answer = 200;
  expect((await cli(["log", "export", box.id])).exitCode).toBe(1);
  expect((await cli(["log", "prune", "--older-than", "0s"])).stdout).toContain(`Kept run ${box.id}`);
  hook.answer = 200;
  expect((await cli(["log", "export", box.id])).exitCode).toBe(0);
  const seqs = box.events().map(({ seq }) => seq);
  expect(collector.spans().map((span) => fieldOf(span, "seq"))).toEqual(seqs);
  const batches = hook.requests.map(({ body }) => JSON.parse(body).data.events);
  expect(batches.flat().map(({ seq }) => seq)).toEqual(seqs);
  expect(batches.length).toBeGreaterThan(2);
});

test("a secret that cannot be read stops the start, and spans that are thrown away are reported", async () => {
  const collector = await receiver();
  const log = { otlp: { url: collector.url, headers: { "X-Key": "env:NOT_SET_ANYWHERE" } } };
  await expect(sandbox("container", { log })).rejects.toThrow("$NOT_SET_ANYWHERE is not set");
  const id = writeLog(() => {});
  collector.reply = JSON.stringify({ partialSuccess: { rejectedSpans: "2" } });
  const rejected = await cli(["log", "export", id, "--otlp", collector.url]);
  expect(rejected).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("rejected 2") });
  const pasted = await cli(["log", "export", id, "--otlp", collector.url, "--header", `Authorization: ${TOKEN}`]);
  expect(pasted.exitCode).toBe(125);
  expect(pasted.stderr).not.toContain(TOKEN);
});

test("a span is encoded as OpenTelemetry's own serializer would", () => {
  const spans = new Spans();
  const base = { run: "r", time: "2026-01-01T00:00:01.500Z", parent: 1 };
  const root = spans.of({ ...base, seq: 1, type: "run.start" });
  const event = {
    ...base,
    seq: 2,
    type: "dns",
    decision: "deny",
    reason: "no",
    traceparent: TRACEPARENT,
    a: 1.5,
    b: true,
  };
  const span = spans.of(event);
  const fields = Object.entries(event).map(([name, value]) => [`cofferdam.${name}`, value]);
  const time = [Date.parse("2026-01-01T00:00:01Z") / 1000, 5e8];
  const theirs = JsonTraceSerializer.serializeRequest([
    {
      ...{ name: "dns deny", kind: 0, startTime: time, endTime: time, events: [], status: { code: 2, message: "no" } },
      spanContext: () => ({ traceId: TRACE, spanId: span.spanId }),
      parentSpanContext: { spanId: SPAN },
      links: [{ context: { traceId: root.traceId, spanId: root.spanId } }],
      attributes: { ...Object.fromEntries(fields), "cofferdam.summary": fieldOf(span, "summary") },
      resource: { attributes: { "service.name": "cofferdam", "service.instance.id": "r" } },
      instrumentationScope: { name: "cofferdam" },
    },
  ]);
  expect(JSON.parse(Buffer.from(theirs).toString())).toMatchObject(JSON.parse(traceRequest("r", [span])));
});

describeWith(["jaeger-all-in-one"], "Jaeger", () => {
  // conda-forge has Jaeger 1.31, which predates its OTLP receiver. So the spans are relayed to its Zipkin receiver.
  const asZipkin = ({ traceId, spanId, parentSpanId, name, startTimeUnixNano, attributes }) => ({
    ...{ traceId, id: spanId, parentId: parentSpanId, name, localEndpoint: { serviceName: "cofferdam" } },
    timestamp: Number(BigInt(startTimeUnixNano) / 1000n),
    tags: Object.fromEntries(attributes.map(({ key, value }) => [key, String(Object.values(value)[0])])),
  });

  test("shows a run as one tree below the caller's span", async () => {
    const [zipkin, query, grpc] = [await freePort(), await freePort(), await freePort()];
    const unused = ["admin.http", "collector.http-server", "http-server", "query.grpc-server"];
    const flags = Object.entries({
      ...Object.fromEntries(unused.map((name) => [`${name}.host-port`, 0])),
      ...Object.fromEntries(
        ["jaeger-binary", "jaeger-compact", "zipkin-compact"].map((name) => [`processor.${name}.server-host-port`, 0]),
      ),
      "collector.zipkin.host-port": zipkin,
      "query.http-server.host-port": query,
      "collector.grpc-server.host-port": grpc,
      "reporter.grpc.host-port": grpc,
    }).map(([flag, port]) => `--${flag}=127.0.0.1:${port}`);
    const post = (spans) =>
      fetch(`http://127.0.0.1:${zipkin}/api/v2/spans`, {
        ...{ method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(spans) },
      });
    const trace = async () => (await (await fetch(`http://127.0.0.1:${query}/api/traces/${TRACE}`)).json()).data?.[0];
    const options = { env: { JAEGER_DISABLED: "true" } };
    onTestFinished(await startProgram([onPath("jaeger-all-in-one"), ...flags], options, () => post([]).then(trace)));

    const write = (record) => {
      const exec = record({ type: "exec", parent: record({ type: "tool", target: "shell" }), argv: ["curl"] });
      record({ type: "egress", parent: exec, decision: "deny", target: "a.example.test:443" });
    };
    const collector = await receiver();
    await cli(["log", "export", writeLog(write, { start: { traceparent: TRACEPARENT } }), "--otlp", collector.url]);
    const caller = { traceId: TRACE, id: SPAN, name: "caller", timestamp: Date.now() * 1000 };
    await post([{ ...caller, localEndpoint: { serviceName: "app" } }, ...collector.spans().map(asZipkin)]);
    await expect.poll(async () => (await trace())?.spans.length, patiently).toBe(6);
    const { spans } = await trace();
    const names = [];
    for (let at = spans.find(({ operationName }) => operationName.startsWith("egress")); at; ) {
      names.unshift(at.operationName);
      at = spans.find(({ spanID }) => spanID === at.references[0]?.spanID);
    }
    expect(names).toEqual(["caller", "run.start", "tool shell", "exec curl", "egress deny a.example.test:443"]);
    expect(spans.flatMap(({ warnings }) => warnings ?? []).join()).not.toContain("parent");
  });
});

// It embeds the OpenTelemetry Collector's own OTLP receiver, as Jaeger does since 1.35.
describeWith(["otel-tui"], "otel-tui", () => {
  test("takes a run by OTLP, and only with its token", async () => {
    const [port, grpc] = [await freePort(), await freePort()];
    const tmux = (...args) => run("tmux", ["-S", join(STATE, "..", "tmux"), ...args]);
    const flags = ["--host", "127.0.0.1", "--http", `${port}`, "--grpc", `${grpc}`, "--disable-internal-metrics"];
    await tmux(
      "new-session",
      "-d",
      "-x",
      "200",
      "-y",
      "50",
      "env",
      `AUTH_TOKEN=${TOKEN}`,
      onPath("otel-tui"),
      ...flags,
    );
    onTestFinished(() => tmux("kill-server"));
    const url = `http://127.0.0.1:${port}`;
    await expect.poll(() => fetch(url).then(Boolean, () => false), patiently).toBe(true);
    const id = writeLog((record) => record({ type: "exec", argv: ["curl"] }));
    expect((await cli(["log", "export", id, "--otlp", url])).stderr).toContain("401");
    expect(
      (await cli(["log", "export", id, "--otlp", url, "--header", "Authorization=env:EXPORT_TOKEN"])).exitCode,
    ).toBe(0);
    await expect
      .poll(async () => (await tmux("capture-pane", "-p")).stdout, patiently)
      .toMatch(/cofferdam.*run\.start/);
  });
});
