/**
 * Who may use the dashboard. A sandbox can publish a port on this same loopback, and a browser would send a cookie
 * there too. So the token travels in a header, and the page keeps it in storage that belongs to this port alone.
 */
import { createHash, randomBytes, timingSafeEqual } from "node:crypto";
import type { MiddlewareHandler } from "hono";

/** In hex, which a double click selects whole. */
const newSecret = () => randomBytes(16).toString("hex");
const digest = (text: string) => createHash("sha256").update(text).digest();
const isSame = (given: string, secret: string) => timingSafeEqual(digest(given), digest(secret));

/** What is printed stays in a scrollback and a clipboard, so it is a code that works once. */
export class Access {
  readonly #token = newSecret();
  #code = newSecret();

  get code(): string {
    return this.#code;
  }

  /** Gives the token, and makes a new code. */
  redeem(code: string): string | undefined {
    if (!isSame(code, this.#code)) return undefined;
    this.#code = newSecret();
    return this.#token;
  }

  readonly required: MiddlewareHandler = async (context, next) => {
    if (isSame(context.req.header("authorization") ?? "", `Bearer ${this.#token}`)) return next();
    return context.json(
      { error: 'This browser is not signed in. Give the code that "cofferdam ui" printed last.' },
      401,
    );
  };
}

/** `Host` stops a name that was rebound to loopback, and `Origin` stops a page on another port. */
export function sameOrigin(port: () => number): MiddlewareHandler {
  return async (context, next) => {
    const { host, origin, "sec-fetch-site": site, "sec-fetch-dest": destination } = context.req.header();
    const own = ["127.0.0.1", "localhost"].map((name) => new URL(`http://${name}:${port()}`));
    const reached = own.find((url) => url.host === host);
    if (!reached) return context.json({ error: `The dashboard answers only as ${own[0]?.host}.` }, 403);
    const isRead = context.req.method === "GET" || context.req.method === "HEAD";
    const isOwn = origin === undefined ? isRead : origin === reached.origin;
    // A link may be followed from anywhere, since the page holds nothing until it has the token.
    const isFromElsewhere = site !== undefined && site !== "same-origin" && destination !== "document";
    if (isOwn && !isFromElsewhere) return next();
    return context.json({ error: "The dashboard answers only its own page." }, 403);
  };
}
