/** Reaches a run that another process supervises. control.ts is the other end. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { addAbortSignal } from "node:stream";
import { CofferdamError } from "../../errors.ts";
import { encodeFrame, Frame, type FrameSink, frameReader, LARGEST_REQUEST, numbers } from "../../isolation/frames.ts";
import { createProcess, type SandboxProcess } from "../../isolation/process.ts";
import type { Policy } from "../../policy/types.ts";
import type { Snapshot } from "../../state/snapshots/store.ts";
import type { Run } from "../runs/runs.ts";
import type { SnapshotOptions, SpawnOptions } from "../types.ts";
import { type ControlReply, type ControlRequest, controlAddress } from "./control.ts";

const KILLED = 137;

async function dial(directory: string): Promise<Socket> {
  const address = controlAddress(directory);
  try {
    const socket = connect(address.path);
    await once(socket, "connect");
    return socket.on("error", () => {});
  } finally {
    address.release();
  }
}

export async function answers(directory: string): Promise<boolean> {
  return dial(directory).then(
    (socket) => Boolean(socket.destroy()),
    () => false,
  );
}

function notLive({ id }: Run, cause?: unknown): CofferdamError {
  const fix = `Go on from its work in a new run: cofferdam run --continue ${id} -- COMMAND`;
  return new CofferdamError("run", `run ${id} has ended`, { fix, cause });
}

/** Sends the request, and waits for the reply. Frames after that go to `receive`. */
export async function ask(
  run: Run,
  request: ControlRequest,
  receive?: FrameSink,
  signal?: AbortSignal,
): Promise<ControlReply & { socket: Socket }> {
  if (!run.live) throw notLive(run);
  const socket = await dial(run.directory).catch((cause) => Promise.reject(notLive(run, cause)));
  if (signal) addAbortSignal(signal, socket);
  socket.write(encodeFrame(Frame.spawn, 0, Buffer.from(JSON.stringify(request))));
  const { error, ...reply } = await new Promise<ControlReply>((resolve, reject) => {
    const onFrame = (type: number, _id: number, payload: Buffer) =>
      type === Frame.ready ? resolve(JSON.parse(payload.toString())) : receive?.(type, payload);
    socket.on("data", frameReader(LARGEST_REQUEST, onFrame));
    socket.once("close", () => {
      reject(notLive(run));
      receive?.(Frame.exit, numbers(KILLED));
    });
  });
  if (error) throw new CofferdamError(error.code, error.message);
  return { ...reply, socket };
}

export async function pauseRemote(run: Run, action: "pause" | "resume"): Promise<void> {
  await ask(run, { action });
}

export async function snapshotRemote(run: Run, options: SnapshotOptions): Promise<Snapshot> {
  return (await ask(run, { action: "snapshot", options })).snapshot as Snapshot;
}

export async function policyForFork(run: Run): Promise<Policy> {
  const { policy = "" } = await ask(run, { action: "policyForFork" });
  return process.getBuiltinModule("node:v8").deserialize(Buffer.from(policy, "base64"));
}

export async function allowRemote(run: Run, rule: string): Promise<void> {
  await ask(run, { action: "allow", rule });
}

export async function spawnRemote(run: Run, argv: string[], options: SpawnOptions): Promise<SandboxProcess> {
  let deliver: FrameSink | undefined;
  let socket: Socket | undefined;
  const early: Buffer[] = [];
  const child = createProcess((receive) => {
    deliver = receive;
    return (type, payload) => {
      const frame = encodeFrame(type, 0, payload);
      if (socket) socket.write(frame);
      else early.push(frame);
    };
  });
  ({ socket } = await ask(run, { action: "exec", argv, options }, deliver));
  for (const frame of early) socket.write(frame);
  return child;
}
