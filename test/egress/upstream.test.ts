import dns from "node:dns";
import { mkdirSync, writeFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import tls from "node:tls";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { bypasses, proxyFor } from "../../src/egress/proxy.ts";
import { listen, makeCertificates } from "../support/upstream.ts";
import { eventually, fileWith, run, startGateway, tcpServer, temporaryDirectory, upstream } from "./gateway.ts";
import { startTinyproxy } from "./tinyproxy.ts";

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

/** Stands in for the host's resolver, so that no test sends a query. */
const resolveTo = (...addresses) =>
  vi
    .spyOn(dns.promises, "lookup")
    .mockResolvedValue(addresses.map((address) => ({ address, family: net.isIP(address) })));

describe("addresses", () => {
  test.each(["127.0.0.1", "::ffff:127.0.0.1"])(
    "a name that resolves to %s is refused unless pinned",
    async (address) => {
      const api = await upstream();
      const lookUp = resolveTo(address);
      const box = await startGateway({ ...api.egress, pin: {}, allow: [api.authority, `tcp://b.test:${api.port}`] });
      expect((await box.request(api.url)).json()).toMatchObject({
        reason: `${api.host} resolves to a loopback address`,
      });
      expect(await box.raw(`http://b.test:${api.port}`, "")).toContain("egress.pin");
      expect(box.egress().map(({ decision }) => decision)).toEqual(["deny", "deny"]);
      expect(api.connections()).toBe(0);
      expect((await (await startGateway(api.egress)).request(api.url)).text).toBe("ok");
      expect(lookUp).toHaveBeenCalledTimes(2);
    },
  );

  test("a name is resolved only for a request that is allowed", async () => {
    const lookUp = vi.spyOn(dns.promises, "lookup").mockRejectedValue({ code: "ENOTFOUND" });
    const box = await startGateway({ allow: ["GET *.example.test"], proxy: false });
    await box.request("https://data.denied.test");
    await box.request("https://data.example.test", { method: "POST" });
    expect(lookUp).not.toHaveBeenCalled();
    const response = await box.request("https://gone.example.test");
    expect(response).toMatchObject({ status: 502, text: expect.stringContaining("ENOTFOUND") });
    expect(
      box
        .egress()
        .slice(2)
        .map(({ failed }) => failed),
    ).toEqual([undefined, true]);
    expect(lookUp.mock.calls).toEqual([["gone.example.test", { all: true }]]);
  });

  test("the most exact pin applies", async () => {
    const api = await upstream({ address: "127.0.0.2" });
    const pin = { "*.test": "127.0.0.3", "*.example.test": "127.0.0.2" };
    expect((await (await startGateway({ ...api.egress, pin })).request(api.url)).text).toBe("ok");
  });

  test("an IPv6 upstream is reached", async ({ skip }) => {
    const addresses = Object.values(networkInterfaces()).flat();
    skip(!addresses.some(({ address }) => address === "::1"), "this machine has no IPv6 loopback");
    const api = await upstream({ address: "::1" });
    expect((await (await startGateway(api.egress)).request(api.url)).text).toBe("ok");
  });

  test("a server that is down gives a 502 and an event", async () => {
    const api = await upstream();
    const box = await startGateway(api.egress);
    await api.close();
    expect(await box.request(api.url)).toMatchObject({ status: 502, text: expect.stringContaining("ECONNREFUSED") });
    expect(box.egress().at(-1)).toMatchObject({ failed: true, parent: 2 });
  });

  test("a server that never completes its handshake is given up on", async () => {
    const silent = await tcpServer((socket) => socket.resume().on("end", () => socket.end()));
    const box = await startGateway({ ...silent.egress, allow: [silent.authority] }, { caps: { connectTime: 2000 } });
    expect((await box.request(`https://${silent.authority}`)).text).toContain("no answer within 2s");
    await eventually(() => expect(silent.open()).toBe(0));
  });
});

describe("the upstream's certificate", () => {
  test("is verified, whatever NODE_TLS_REJECT_UNAUTHORIZED says", async () => {
    vi.stubEnv("NODE_TLS_REJECT_UNAUTHORIZED", "0");
    vi.spyOn(process, "emitWarning").mockReturnValue();
    const api = await upstream();
    const box = await startGateway({ ...api.egress, upstreamCa: [] });
    expect(await box.request(api.url)).toMatchObject({ status: 502, text: expect.stringContaining("upstreamCa") });
    expect(api.requests).toEqual([]);
  });

  test("must have the name that was allowed", async () => {
    const api = await upstream();
    const box = await startGateway({ ...api.egress, allow: [`b.test:${api.port}`], pin: { "b.test": "127.0.0.1" } });
    expect((await box.request(`https://b.test:${api.port}`)).text).toContain("ERR_TLS_CERT_ALTNAME_INVALID");
  });

  test.each(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR"])("may be trusted through %s", async (variable) => {
    const api = await upstream();
    const directory = join(temporaryDirectory(), "certs");
    mkdirSync(directory);
    writeFileSync(join(directory, "company.pem"), api.ca);
    await run("openssl", ["rehash", directory]);
    vi.stubEnv(variable, variable === "SSL_CERT_DIR" ? directory : api.caFile);
    expect((await (await startGateway({ ...api.egress, upstreamCa: [] })).request(api.url)).text).toBe("ok");
  });

  test("upstreamCa is read as people save it, and only its certificates enter the sandbox", async () => {
    const api = await upstream();
    const saved = `\ufeff# Company CA\n\n${api.ca}-----BEGIN PRIVATE KEY-----\nmadeup\n-----END PRIVATE KEY-----`;
    const box = await startGateway({ ...api.egress, upstreamCa: [fileWith(saved.replaceAll("\n", "\r\n"))] });
    expect((await box.request(api.url)).text).toBe("ok");
    expect(Object.values(box.gateway.setup.files).join()).not.toContain("PRIVATE KEY");
  });

  test.each([
    [() => "/nonexistent/ca.pem", "cannot be read (ENOENT)"],
    [() => fileWith(""), "holds no PEM certificate"],
    [() => fileWith("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"), "holds a damaged certificate"],
  ])("a bad upstreamCa stops the run (%#)", async (path, message) => {
    await expect(startGateway({ upstreamCa: [path()] })).rejects.toThrow(message);
  });
});

describe("a company proxy", () => {
  const setUp = async (options) => {
    for (const name of ["http", "https", "all", "no"]) {
      vi.stubEnv(`${name}_proxy`, "");
      vi.stubEnv(`${name.toUpperCase()}_PROXY`, "");
    }
    const proxy = await startTinyproxy(options);
    onTestFinished(proxy.close);
    return proxy;
  };

  test.each(["http", "https", "h2"])("carries %s to the checked address, with its login", async (protocol) => {
    const [proxy, api] = [await setUp("BasicAuth user made-up"), await upstream({ protocol })];
    vi.stubEnv(protocol === "http" ? "http_proxy" : "HTTPS_PROXY", `user:made%2Dup@127.0.0.1:${proxy.port}`);
    const box = await startGateway({ ...api.egress, proxy: {} });
    expect((await box.curl(api.url)).stdout).toBe("ok");
    await eventually(() => expect(proxy.log()).toContain(`CONNECT 127.0.0.1:${api.port}`));
    expect(api.requests[0].headers).not.toHaveProperty("proxy-authorization");
    expect(JSON.stringify([box.events, box.gateway.setup.env])).not.toMatch(/made.{1,3}up/);
  });

  test("may itself be behind TLS", async () => {
    const [proxy, api] = [await setUp(), await upstream()];
    const { ca, ...identity } = await makeCertificates(["127.0.0.1"]);
    const front = await listen(
      tls.createServer(identity, (socket) => pipeline(socket, net.connect(proxy.port, "127.0.0.1"), socket, () => {})),
    );
    onTestFinished(() => front.close());
    const egress = { ...api.egress, proxy: { url: `https://127.0.0.1:${front.port}` } };
    expect((await (await startGateway(egress)).request(api.url)).status).toBe(502);
    const trusting = await startGateway({ ...egress, upstreamCa: [api.caFile, fileWith(ca)] });
    expect((await trusting.request(api.url)).text).toBe("ok");
    await eventually(() => expect(proxy.log()).toContain(`CONNECT 127.0.0.1:${api.port}`));
  });

  test("carries a tunnel whose server speaks first", async () => {
    const [proxy, server] = [await setUp(), await tcpServer((socket) => socket.end("greeting"))];
    const box = await startGateway({ ...server.egress, proxy: { url: proxy.url } });
    expect(await box.raw(`http://${server.authority}`, "")).toBe("greeting");
    await eventually(() => expect(proxy.log()).toContain(`CONNECT 127.0.0.1:${server.port}`));
  });

  test.each([
    ["http", "GET http://"],
    ["https", "CONNECT "],
  ])("is given the name for %s where it resolves names", async (protocol, line) => {
    // The proxy passes the name to a second one, so that nothing looks it up.
    const api = await upstream({ protocol });
    const tunnels = http.createServer().on("connect", (_, socket) => {
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      socket.pipe(net.connect(api.port, "127.0.0.1").on("error", () => {})).pipe(socket);
    });
    const second = protocol === "http" ? api : await listen(tunnels);
    onTestFinished(() => second.close());
    const proxy = await setUp(`Upstream http 127.0.0.1:${second.port}`);
    const lookUp = resolveTo();
    const box = await startGateway({ ...api.egress, pin: {}, proxy: { url: proxy.url, resolvesNames: true } });
    expect((await box.request(`${api.url}/x`)).text).toBe("ok");
    await eventually(() => expect(proxy.log()).toContain(`${line}${api.authority}`));
    expect(lookUp).not.toHaveBeenCalled();
  });

  test("is not otherwise a way past the address check", async () => {
    const [proxy, api] = [await setUp(), await upstream()];
    resolveTo("127.0.0.1");
    const box = await startGateway({ ...api.egress, pin: {}, proxy: { url: proxy.url } });
    expect((await box.request(api.url)).status).toBe(403);
    expect(proxy.log()).not.toContain("CONNECT");
  });

  test("that refuses or is down is not gone around, unless NO_PROXY says so", async () => {
    const [proxy, api] = [await setUp("BasicAuth user made-up"), await upstream()];
    vi.stubEnv("https_proxy", proxy.url);
    const fetchText = async () => (await (await startGateway({ ...api.egress, proxy: {} })).request(api.url)).text;
    expect(await fetchText()).toContain("the proxy answered 407");
    await proxy.close();
    expect(await fetchText()).toContain("the proxy cannot be reached");
    expect(api.connections()).toBe(0);
    vi.stubEnv("NO_PROXY", "other.test, .example.test");
    expect(await fetchText()).toBe("ok");
  });

  test.each([
    ["example.test", "a.example.test", true],
    ["*.Example.test.", "example.test", true],
    ["example.test", "badexample.test", false],
    ["example.test:8443", "example.test", false],
    ["10.0.0.0/8", "10.1.2.3", true],
    ["10.0.0.0/8", "::1", false],
    ["0.1", "10.0.0.1", false],
    ["[::1]:443", "0::1", true],
    ["localhost", "127.0.0.1", true],
    ["*", "a.test", true],
  ])("NO_PROXY=%s and %s", (entry, host, expected) => {
    expect(bypasses(entry, { host, port: 443 })).toBe(expected);
  });

  test("on another machine is not sent this machine's loopback", () => {
    const env = { https_proxy: "http://proxy.example.test:3128" };
    expect(proxyFor({}, "https", [{ host: "127.0.0.1", port: 443 }], env)).toBeUndefined();
    expect(proxyFor({}, "https", [{ host: "a.test", port: 443 }], env)).toMatchObject({ port: 3128 });
  });
});
