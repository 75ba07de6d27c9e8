import { createServer } from "node:http";
import { connect } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { hostRequest } from "../src/host-request.ts";
import { trustStore } from "../src/trust-store.ts";
import { listen, makeCertificates, startUpstream } from "./support/upstream.ts";

async function serve(handler?) {
  const server = await startUpstream({ handler });
  onTestFinished(server.close);
  return { ...server, direct: new URL(`https://127.0.0.1:${server.port}`) };
}

test("the host's proxy is used, and the certificate behind it is still verified", async () => {
  const { url, port, ca, authority } = await serve();
  const tunnels: string[] = [];
  const proxy = await listen(
    createServer().on("connect", (request, client) => {
      tunnels.push(request.url);
      client.write("HTTP/1.1 200 OK\r\n\r\n");
      client.pipe(connect(port, "127.0.0.1").on("error", () => {})).pipe(client);
    }),
  );
  onTestFinished(proxy.close);
  vi.stubEnv("https_proxy", `http://127.0.0.1:${proxy.port}`).stubEnv("no_proxy", "");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(await hostRequest(new URL(url), { ca: [ca] })).toEqual({ status: 200, text: "ok" });
  expect(tunnels).toEqual([authority]);
  await expect(hostRequest(new URL(url))).rejects.toThrow("certificate");
});

test("a server that stalls, or answers without end, is given up on", async () => {
  const stalled = await serve((_, response) => response.write("a"));
  await expect(hostRequest(stalled.direct, { ca: [stalled.ca], deadline: 300 })).rejects.toThrow("no answer within");
  const large = await serve((_, response) => response.end(Buffer.alloc(17 * 2 ** 20)));
  await expect(hostRequest(large.direct, { ca: [large.ca] })).rejects.toThrow("exceeded max size");
});

test("a trust store is parsed once for all who trust the same CAs", async () => {
  const { ca } = await makeCertificates(["api.example.test"]);
  expect(trustStore([ca])).toBe(trustStore([ca]));
  expect(trustStore([ca])).not.toBe(trustStore([]));
});
