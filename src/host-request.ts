import type { Dispatcher } from "undici";
import { parseProxyUrl } from "./policy/egress/proxy.ts";

const MAX_ANSWER = 16 * 1024 * 1024;

export interface HostRequest {
  method?: "GET" | "POST" | "PUT" | "DELETE";
  headers?: Record<string, string>;
  body?: string;
  /** PEM certificates to trust beside the host's. */
  ca?: string[];
  /** For the whole exchange, in milliseconds. */
  deadline?: number;
}

export function isLoopback(url: URL): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);
}

/** Connects as the host would: under its trust store and proxy variables. The caller destroys it. */
export async function hostDispatcher(
  url: URL,
  options: { ca?: string[]; signal?: AbortSignal; maxResponseSize?: number } = {},
): Promise<Dispatcher> {
  const { ca = [], signal, maxResponseSize } = options;
  const { EnvHttpProxyAgent } = await import("undici");
  const { trustStore } = await import("./trust-store.ts");
  const variable = `${url.protocol.slice(0, -1)}_proxy`;
  const named = isLoopback(url) ? "" : (process.env[variable] ?? process.env[variable.toUpperCase()]);
  const proxy = named ? parseProxyUrl(named, variable).href : "";
  // The signal goes to the socket too, which a stalled handshake would otherwise keep open.
  const tls = { secureContext: trustStore(ca), rejectUnauthorized: true, signal };
  return new EnvHttpProxyAgent({
    httpProxy: proxy,
    httpsProxy: proxy,
    connect: tls,
    requestTls: tls,
    proxyTls: tls,
    proxyTunnel: false,
    maxResponseSize,
  });
}

/** A request of Cofferdam's own. It follows no redirect, which would take a key to an address that nobody chose. */
export async function hostRequest(url: URL, options: HostRequest = {}): Promise<{ status: number; text: string }> {
  const { ca, deadline = 15_000, ...message } = options;
  const { request } = await import("undici");
  const signal = AbortSignal.timeout(deadline);
  const dispatcher = await hostDispatcher(url, { ca, signal, maxResponseSize: MAX_ANSWER });
  try {
    const { statusCode, body } = await request(url, { ...message, dispatcher, signal });
    return { status: statusCode, text: await body.text() };
  } catch (error) {
    throw signal.aborted ? new Error(`no answer within ${deadline / 1000}s`) : error;
  } finally {
    await dispatcher.destroy();
  }
}
