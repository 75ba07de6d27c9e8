import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { expect } from "vitest";
import { serve } from "../harness.ts";

/** A server, and the three variables that point the package at it. */
export async function serveE2b(config) {
  const server = await serve(config);
  Object.assign(process.env, server.env);
  return server;
}

export const soon = (look) => expect.poll(look, { timeout: 30_000, interval: 25 });
export const output = async (sandbox, command, options = {}) => (await sandbox.commands.run(command, options)).stdout;

/** A request that is left as it is: `fetch` would not send this `Host`. */
export async function send(url, { body = undefined, ...options } = {}) {
  const [response] = await once(request(url, { agent: false, ...options }).end(body), "response");
  return response;
}

export async function raw(url, options = {}) {
  const response = await send(url, options);
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

export const headersOf = (sandbox) => ({
  "e2b-sandbox-id": sandbox.sandboxId,
  "x-access-token": sandbox.envdAccessToken,
});

export function enveloped(message) {
  const bytes = Buffer.from(`\0\0\0\0\0${JSON.stringify(message)}`);
  bytes.writeUInt32BE(bytes.length - 5, 1);
  return bytes;
}
