import type { Socket } from "node:net";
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

/** A request on its way. */
export interface Call {
  body: Writable;
  /** `socket` is set where the server has switched protocols. */
  response: Promise<UpstreamResponse & { socket?: Socket }>;
  /** Sends the head without waiting for the body. */
  flush(): void;
  /** Does nothing to a call that is over. */
  cancel(): void;
  /** After a failure: whether a kept connection turned out to be closed. */
  metStaleConnection(): boolean;
}
