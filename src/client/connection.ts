/** Requests to a server. Its replies are checked, and its words are made safe for a terminal. */
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { Dispatcher } from "undici";
import type * as z from "zod/mini";
import { CofferdamError, messageOf } from "../errors.ts";
import { hostDispatcher, isLoopback } from "../host-request.ts";
import type { Server } from "../sandbox/side.ts";
import { printable } from "../text.ts";
import { FRAMES, type Gives, type Name, placeOf, ROUTES, type Route, type Takes } from "./wire/routes.ts";
import { failure } from "./wire/schemas.ts";

const LARGEST_REPLY = 256 << 20;
const RETRIES = 5;
/** A server that says nothing must not hang `kill`. These routes wait on a person, a queue or a program. */
const PATIENCE_MS = 120_000;
const UNHURRIED: Name[] = ["create", "fork", "snapshot", "authorize", "exec", "feed", "fetch"];
const FIND_A_RUN = 'Give an id from "cofferdam ps --all", a prefix of only one, or last.';

interface Sending {
  /** For the path's first parameter. */
  id?: string;
  session?: string;
  frames?: Readable;
  signal?: AbortSignal;
}

/** A server's refusal. */
export class Refusal extends CofferdamError {
  readonly status: number;

  constructor({ code, message, kind = "run" }: z.output<typeof failure>) {
    super(kind, message.slice(0, 20_000).split("\n").map(printable).join("\n"));
    this.status = code;
  }
}

function addressOf(given: unknown): URL {
  const url = URL.canParse(`${given}`) ? new URL(`${given}`) : undefined;
  const refuse = (problem: string, fix: string) => new CofferdamError("policy", problem, { fix });
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw refuse("the server's address is no plain URL", "Give one such as https://sandboxes.example.test");
  }
  if (url.protocol === "http:" && !isLoopback(url)) {
    throw refuse(
      `to ${url.origin}, the key would cross the network in the clear`,
      "Use https, or a tunnel to loopback.",
    );
  }
  return url;
}

export class Connection {
  /** Without a slash at its end. */
  readonly url: string;
  readonly #key: string;
  readonly #keepsAlive: boolean;
  #dispatcher: Promise<Dispatcher> | undefined;

  /** With `keepsAlive`, connections outlast their requests, for a caller that polls. */
  constructor(server: Server, keepsAlive = false) {
    const { url, key: given } = Object(server).url === undefined ? { url: server, key: undefined } : Object(server);
    this.url = addressOf(url).href.replace(/\/+$/, "");
    this.#key = `${given ?? process.env.COFFERDAM_API_KEY ?? ""}`.trim();
    this.#keepsAlive = keepsAlive;
    if (/^[!-~]+$/.test(this.#key)) return;
    throw new CofferdamError("credential", `there is no API key for ${this.url}`, {
      fix: "Set COFFERDAM_API_KEY to one from the server's operator.",
    });
  }

  async call<N extends Name>(name: N, input: Takes<N>, sending: Sending = {}): Promise<Gives<N>> {
    const reply = await this.#json(await this.open(name, input, sending), sending.signal);
    const { data, error } = (ROUTES[name].gives as z.ZodMiniType).safeParse(reply);
    if (error) throw this.#stranger(`its reply to ${ROUTES[name].at} has another shape`);
    return data as Gives<N>;
  }

  /** Gives the body of a reply that is no refusal. It follows no redirect, which would take the key elsewhere. */
  async open<N extends Name>(name: N, input: Takes<N>, sending: Sending = {}): Promise<Readable> {
    for (let tries = 0; ; tries++) {
      const { statusCode, headers, body } = await this.#send(name, input, sending);
      if (statusCode === 200) return body.on("error", () => {});
      const { data } = failure.safeParse(await this.#json(body, sending.signal));
      if (!data) throw this.#stranger(`it answered ${statusCode}`);
      // A rate limit passes by itself, and what it refused has not happened. A quota asks for a longer wait.
      const isBrief = statusCode === 429 && headers["retry-after"] === "1";
      if (name === "run" && statusCode === 404) data.message += `\n  ${FIND_A_RUN}`;
      if (!isBrief || sending.frames || tries === RETRIES) throw new Refusal(data);
      await sleep(1000);
    }
  }

  async #send(name: Name, input: object, { id = "", session = "", frames, signal }: Sending) {
    const route: Route = ROUTES[name];
    const { method, path, inQuery } = placeOf(route);
    if (path.includes(":") && (typeof id !== "string" || !/^[\w-]{1,128}$/.test(id))) {
      const fix = path.includes(":run") ? FIND_A_RUN : "Give one from a list.";
      throw new CofferdamError("run", `${printable(`${id}`.slice(0, 64))} is no id`, { fix });
    }
    const url = new URL(this.url + path.replace(/:\w+/, id).replace(":session", encodeURIComponent(session)));
    for (const [key, value] of inQuery ? Object.entries(input) : []) {
      if (value !== undefined) url.searchParams.set(key, `${value}`);
    }
    this.#dispatcher ??= hostDispatcher(url);
    const [dispatcher, { request }] = await Promise.all([this.#dispatcher, import("undici")]);
    return request(url, {
      ...{ method, dispatcher, signal, reset: !this.#keepsAlive, bodyTimeout: PATIENCE_MS },
      headersTimeout: UNHURRIED.includes(name) ? 0 : PATIENCE_MS,
      headers: { authorization: `Bearer ${this.#key}`, "content-type": frames ? FRAMES : "application/json" },
      body: frames ?? (inQuery ? undefined : JSON.stringify(input)),
    }).catch((cause) => Promise.reject(this.#unreachable(cause, signal)));
  }

  async #json(body: Readable, signal: AbortSignal | undefined): Promise<unknown> {
    const pieces: Buffer[] = [];
    let size = 0;
    try {
      for await (const piece of body) {
        size += piece.length;
        if (size > LARGEST_REPLY) throw this.#stranger("its reply is larger than 256MiB");
        pieces.push(piece);
      }
      return JSON.parse(Buffer.concat(pieces).toString());
    } catch (cause) {
      if (cause instanceof SyntaxError) return undefined;
      throw this.#unreachable(cause, signal);
    }
  }

  #unreachable(cause: unknown, signal: AbortSignal | undefined): unknown {
    if (cause instanceof CofferdamError || signal?.aborted) return cause;
    const reason = messageOf(cause) || (cause as { code?: string }).code;
    return new CofferdamError("run", `cannot reach ${this.url}: ${printable(`${reason}`)}`, {
      fix: "Check the address, and that cofferdam serve is running there.",
      cause,
    });
  }

  #stranger(problem: string): CofferdamError {
    return new CofferdamError("run", `${this.url} does not speak this release's API: ${problem}`, {
      fix: "Check the address, and any proxy in between.",
    });
  }
}
