/** Calls the API by the names in its table of routes, as any HTTP client would. */
import { request as httpRequest } from "node:http";
import { buffer } from "node:stream/consumers";
import { expect } from "vitest";
import { framesOf } from "../../../src/client/wire/frames.ts";
import { FRAMES, placeOf, ROUTES } from "../../../src/client/wire/routes.ts";

export const NAMES = Object.keys(ROUTES);
export const PATIENT = { timeout: 30_000, interval: 25 };

/** `ids` fill the path. `input` goes as the route takes it, and a Buffer as frames. It settles with the headers. */
export function open(url, key, name, { ids = {}, input = undefined, headers = {} } = {}) {
  const { method, path, inQuery } = placeOf(ROUTES[name]);
  const query = inQuery && input ? `?${new URLSearchParams(input)}` : "";
  const isRaw = typeof input === "string" || Buffer.isBuffer(input);
  const type = Buffer.isBuffer(input) ? FRAMES : "application/json";
  const options = {
    ...{ method, agent: false, path: path.replace(/:(\w+)/g, (_, part) => encodeURIComponent(ids[part])) + query },
    headers: { ...(key && { authorization: `Bearer ${key}` }), "content-type": type, ...headers },
  };
  return new Promise((resolve, reject) => {
    httpRequest(url, options, resolve)
      .on("error", reject)
      .end(inQuery ? undefined : isRaw ? input : JSON.stringify(input ?? {}));
  });
}

/** Of a stream that lasts as long as its run, it reads only the first piece. */
export async function ask(url, key, name, how = {}) {
  const reply = await open(url, key, name, how);
  const isEndless = reply.statusCode === 200 && ["stream", "session"].includes(name);
  const bytes = isEndless ? (await reply[Symbol.asyncIterator]().next()).value : await buffer(reply);
  reply.destroy();
  const text = `${bytes}`;
  const body = reply.headers["content-type"]?.startsWith("application/json") ? JSON.parse(text) : undefined;
  return { status: reply.statusCode, text, body };
}

/** The body of a reply that must be a 200. */
export async function must(...request) {
  const { status, text, body } = await ask(...request);
  expect(status, text).toBe(200);
  return body;
}

/** The server's half of a session, which waits for the client's. */
export async function halfOpen(url, key, run) {
  const reply = (await open(url, key, "session", { ids: { run } })).on("error", () => {});
  const frames = framesOf(reply);
  return { ...JSON.parse((await frames.next()).value.payload), frames, reply };
}
