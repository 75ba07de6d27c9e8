import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import tls from "node:tls";
import dnsPacket from "dns-packet";
import { expect, onTestFinished, vi } from "vitest";
import { createScrubber, Secrets } from "../../src/credentials/scrubber.ts";
import { Gateway } from "../../src/egress/index.ts";
import { egressSchema } from "../../src/policy/egress/index.ts";
import { resolvePolicy } from "../../src/policy/load.ts";
import { createAuthorization } from "../../src/sandbox/wiring/authorization.ts";
import { listen, startUpstream, type UpstreamOptions } from "../support/upstream.ts";

export const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 20 });

export function query(name, type = "A") {
  return dnsPacket.encode({ id: 7, flags: dnsPacket.RECURSION_DESIRED, questions: [{ name, type }] });
}

/** Runs a program with no settings of the host's. */
export function run(program, args, { env = {}, input = "" } = {}) {
  return new Promise<{ code: number; stdout: string; stderr: string }>((resolve) => {
    const options = { env: { PATH: process.env.PATH, ...env }, maxBuffer: 1 << 26 };
    const child = execFile(program, args, options, (error, stdout, stderr) =>
      resolve({ code: error ? Number(error.code) : 0, stdout, stderr }),
    );
    child.stdin.on("error", () => {}).end(input);
  });
}

export function temporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-egress-"));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** An upstream that ends with the test. */
export async function upstream(options: UpstreamOptions = {}) {
  const server = await startUpstream(options);
  onTestFinished(() => server.close());
  return server;
}

/** A TCP server that ends with the test, and the policy that relays to it. */
export async function tcpServer(onConnection, host = "db.example.test") {
  const listener = await listen(net.createServer({ allowHalfOpen: true }, onConnection));
  onTestFinished(() => listener.close());
  const authority = `${host}:${listener.port}`;
  const egress = { allow: [`tcp://${authority}`], pin: { [host]: "127.0.0.1" }, proxy: false };
  return { ...listener, host, authority, egress };
}

/**
 * A gateway that ends with the test. In place of a sandbox's network, each destination has a loopback port whose
 * connections arrive as meant for it. `secret` is scrubbed from every response.
 */
export async function startGateway(egress, { secret, credentials, caps, record, watch, policy } = {}) {
  const events = [];
  const log = (event) => {
    record?.(event);
    return events.push({ seq: events.length + 1, ...event });
  };
  const authorization = await createAuthorization("run1", resolvePolicy(policy), log);
  onTestFinished(() => authorization.approvals.close());
  const secrets = new Secrets();
  if (secret) secrets.add(secret);
  const gateway = await Gateway.create({
    policy: egressSchema.parse(egress),
    runId: "run1",
    caps,
    record: log,
    watch,
    authorization,
    credentials: {
      attach: async ({ headers }) => ({ headers }),
      scrubber: () => (secret ? createScrubber([secrets]) : undefined),
      protect() {},
      terminator: () => undefined,
      ...credentials,
    },
  });
  onTestFinished(() => gateway.close());
  const ca = gateway.setup.files["/etc/ssl/cofferdam-ca.pem"] as string;
  const caFile = fileWith(ca);

  const lookUp = (name) => dnsPacket.decode(gateway.resolve(query(name))).answers[0].data;
  async function door(authority) {
    const [host, port] = authority.split(":");
    const intended = { address: net.isIP(host) ? host : lookUp(host), port: Number(port) };
    const listener = await listen(net.createServer({ pauseOnConnect: true }, (it) => gateway.accept(it, intended)));
    onTestFinished(() => listener.close());
    return listener.port;
  }
  const authorityOf = (url) => `${url.hostname}:${url.port || (url.protocol === "https:" ? 443 : 80)}`;

  /** A connection to a URL's host, inside TLS for `https:`. */
  async function connect(text, options = {}) {
    const url = new URL(text);
    const common = { host: "127.0.0.1", port: await door(authorityOf(url)), noDelay: true };
    const secure = url.protocol === "https:";
    const socket = secure
      ? tls.connect({ ...common, ca, servername: url.hostname, ...options })
      : net.connect({ ...common, ...options });
    await once(socket, secure ? "secureConnect" : "connect");
    onTestFinished(() => void socket.destroy());
    return socket.on("error", () => {});
  }

  /** An HTTP/1.1 request that is still to be ended. */
  async function open(text, options = {}) {
    const url = new URL(text);
    const socket = await connect(text);
    const headers = { host: url.host, ...options.headers };
    return http.request({ path: url.pathname + url.search, ...options, headers, createConnection: () => socket });
  }

  return {
    gateway,
    authorization,
    /** The one action that is held, once it is. */
    async held() {
      await eventually(() => expect(authorization.approvals.list()).toHaveLength(1));
      const [approval] = authorization.approvals.list();
      return {
        ...approval,
        answer: (approved) => authorization.approvals.answer(approval.id, { approved }, "library"),
      };
    },
    events,
    ca,
    caFile,
    lookUp,
    door,
    connect,
    open,
    egress: () => events.filter((event) => event.type === "egress"),
    refusals: () => events.filter((event) => event.type === "egress" && event.decision === "deny"),
    async request(url, { body, ...options } = {}) {
      const request = await open(url, options);
      const [response] = await once(request.end(body), "response");
      const bytes = await buffer(response);
      const { statusCode: status, statusMessage, headers, trailers } = response;
      return { status, statusMessage, headers, trailers, bytes, text: `${bytes}`, json: () => JSON.parse(`${bytes}`) };
    },
    /** Sends bytes as they are, and gives all that comes back until the connection closes. */
    async raw(url, text, options = {}) {
      const socket = await connect(url, options);
      socket.write(text, "latin1");
      return received(socket);
    },
    async curl(url, ...args) {
      const port = await door(authorityOf(new URL(url)));
      return run("curl", ["-sS", "-m", "30", "--cacert", caFile, "--connect-to", `::127.0.0.1:${port}`, ...args, url]);
    },
  };
}

export function received(socket) {
  let text = "";
  socket.on("data", (chunk) => {
    text += chunk.toString("latin1");
  });
  return new Promise<string>((resolve) => socket.once("close", () => resolve(text)));
}

export function fileWith(contents) {
  const path = join(temporaryDirectory(), "file");
  writeFileSync(path, contents);
  return path;
}
