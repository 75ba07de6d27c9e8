import type { Writable } from "node:stream";
import type { Headers, UpstreamResponse } from "./message.ts";

/** A request as it goes upstream. */
export interface Outgoing {
  method: string;
  /** The path and the query. */
  target: string;
  headers: Headers;
  hasBody: boolean;
}

/** A request whose head is on its way. */
export interface Call {
  /** Only where the request has a body. */
  body: Writable | undefined;
  response: Promise<UpstreamResponse>;
  /** Does nothing to a call that is over. */
  cancel(): void;
  /** After a failure: whether a kept connection turned out to be closed. */
  metStaleConnection(): boolean;
}
