/**
 * A live run's control socket, through which other commands of the same user reach it. It speaks the guest's frames:
 * a `spawn` frame with a JSON request, a `ready` frame with the JSON reply, and then, for `exec`, the process's own.
 */
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { constants } from "node:os";
import type { ApprovalsRequest } from "../../authorization/approvals/requests.ts";
import { CofferdamError, type ErrorCode, messageOf } from "../../errors.ts";
import {
  EMPTY,
  encodeFrame,
  Frame,
  type FrameSink,
  frameReader,
  LARGEST_REQUEST,
  numbers,
  WINDOW,
} from "../../isolation/frames.ts";
import type { Policy } from "../../policy/types.ts";
import type { Snapshot } from "../../state/snapshots/store.ts";
import type { SnapshotOptions, SpawnOptions } from "../types.ts";

export type ControlRequest =
  | { action: "exec"; argv: string[]; options: SpawnOptions }
  | { action: "allow"; rule: string }
  | { action: "approvals"; request: ApprovalsRequest }
  | { action: "snapshot"; options: SnapshotOptions }
  | { action: "kill" | "pause" | "resume" | "policyForFork" };

export interface ControlReply {
  error?: { code: ErrorCode; message: string };
  snapshot?: Snapshot;
  approvals?: unknown;
  /** In V8's serialization, as base64: a policy is more than JSON can hold. */
  policy?: string;
}

export interface Controlled {
  open(argv: string[], options: SpawnOptions, receive: FrameSink): FrameSink;
  allow(rule: string): Promise<void>;
  /** `gone` fires when the client has. */
  approvals(request: ApprovalsRequest, gone: AbortSignal): unknown;
  pause(): Promise<void>;
  resume(): Promise<void>;
  snapshot(options: SnapshotOptions): Promise<Snapshot>;
  policyForFork(): Policy;
  kill(): Promise<unknown>;
}

/** A socket's path has room for 107 bytes, so it is named through a descriptor of its directory. */
export function controlAddress(directory: string): { path: string; release(): void } {
  const descriptor = openSync(directory, "r");
  return { path: `/proc/self/fd/${descriptor}/control`, release: () => closeSync(descriptor) };
}

async function carryOut(request: ControlRequest, run: Controlled, gone: AbortSignal): Promise<ControlReply> {
  const { action } = request;
  if (action === "approvals") return { approvals: await run.approvals(request.request, gone) };
  if (action === "snapshot") return { snapshot: await run.snapshot(request.options) };
  if (action === "policyForFork") {
    return { policy: process.getBuiltinModule("node:v8").serialize(run.policyForFork()).toString("base64") };
  }
  if (action === "allow") await run.allow(request.rule);
  else if (action === "kill" || action === "pause" || action === "resume") await run[action]();
  else throw new Error("the run was started by another release, which does not know this request");
  return {};
}

function serve(socket: Socket, run: Controlled): void {
  const write: FrameSink = (type, payload) => void socket.write(encodeFrame(type, 0, payload));
  const reply = (body: ControlReply) => write(Frame.ready, Buffer.from(JSON.stringify(body)));
  let send: FrameSink | undefined;

  // Once the client has gone, its process is hung up on, and treated as one whose pipes have lost their reader.
  const relay: FrameSink = (type, payload) => {
    if (!socket.destroyed) write(type, payload);
    else if (type === Frame.output || type === Frame.errors) abandon("SIGPIPE");
    if (type === Frame.exit) socket.end();
  };
  const abandon = (signal: NodeJS.Signals) => {
    send?.(Frame.signal, numbers(constants.signals[signal]));
    for (const stream of [Frame.output, Frame.errors]) send?.(Frame.credit, numbers(stream, WINDOW));
  };
  const gone = new AbortController();
  socket.once("close", () => {
    gone.abort();
    send?.(Frame.input, EMPTY);
    abandon("SIGHUP");
  });

  async function handle(payload: Buffer): Promise<void> {
    try {
      const request: ControlRequest = JSON.parse(payload.toString());
      if (request.action === "exec") send = run.open(request.argv, request.options, relay);
      reply(request.action === "exec" ? {} : await carryOut(request, run, gone.signal));
    } catch (error) {
      reply({ error: { code: error instanceof CofferdamError ? error.code : "run", message: messageOf(error) } });
    }
    if (!send) socket.end();
  }

  const feed = frameReader(LARGEST_REQUEST, (type, _id, payload) => {
    if (type !== Frame.spawn) send?.(type, payload);
    else if (!send) void handle(payload);
  });
  socket.on("error", () => {});
  socket.on("data", (chunk) => {
    try {
      feed(chunk);
    } catch {
      socket.destroy();
    }
  });
}

/** Gives the function that stops listening. A client that is connected gets its last frames, but is not waited for. */
export async function listenForControl(directory: string, run: Controlled): Promise<() => void> {
  const address = controlAddress(directory);
  const server = createServer((socket) => serve(socket.unref(), run));
  try {
    await once(server.listen({ path: address.path, exclusive: true }), "listening");
  } catch (error) {
    address.release();
    throw error;
  }
  return () => {
    server.close();
    address.release();
  };
}
