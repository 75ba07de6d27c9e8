import type { Socket } from "node:net";

const HTTP2_PREFACE = "PRI * HTTP/2.0";
const TLS_HANDSHAKE = 0x16;

export type Protocol = "tls" | "h2" | "http/1.1" | "other";

/** What a connection that starts with these bytes speaks, or undefined while it is too early to tell. */
export function protocolOf(start: Buffer): Protocol | undefined {
  if (start[0] === TLS_HANDSHAKE) return "tls";
  const text = start.toString("latin1", 0, 64);
  if (text.startsWith(HTTP2_PREFACE)) return "h2";
  if (HTTP2_PREFACE.startsWith(text)) return undefined;
  if (/^(?:[A-Z][A-Z_-]{0,19} (?:[/*]|https?:)|CONNECT \S)/i.test(text)) return "http/1.1";
  return /^[A-Z][A-Z_-]{0,19}(?: (?:h|ht|htt|https?)?)?$/i.test(text) ? undefined : "other";
}

/** Looks at a connection's first bytes, and leaves them to be read. */
export function sniff(socket: Socket, patience: number): Promise<Protocol | "silent" | "closed"> {
  return new Promise((resolve) => {
    let start = Buffer.alloc(0);
    const settle = (result: Protocol | "silent" | "closed") => {
      clearTimeout(timer);
      socket.off("data", read).off("end", ended).off("close", ended).pause();
      if (start.length > 0 && !socket.readableEnded) socket.unshift(start);
      resolve(result);
    };
    const read = (chunk: Buffer) => {
      start = Buffer.concat([start, chunk]);
      const protocol = protocolOf(start);
      if (protocol) settle(protocol);
    };
    const ended = () => settle(start.length > 0 ? "other" : "closed");
    const timer = setTimeout(() => settle(start.length > 0 ? "other" : "silent"), patience);
    socket.on("data", read).on("end", ended).on("close", ended).resume();
    if (socket.destroyed || socket.readableEnded) ended();
  });
}
