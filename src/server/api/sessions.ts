/** A session is two requests, one for each direction, so that it passes wherever plain HTTP streams do. */

import { randomBytes } from "node:crypto";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Framed, framesOf, SILENCE_MS, Wire } from "../../client/wire/frames.ts";
import { FRAMES } from "../../client/wire/routes.ts";
import { WINDOW } from "../../isolation/frames.ts";
import { GATE, type Sandbox } from "../../sandbox/sandbox.ts";
import type { Receipt } from "../../sandbox/types.ts";
import { breathe } from "../../state/workspace/files.ts";
import { hold, PER_PIECE, PER_STREAM } from "../allowance.ts";
import { ServerError } from "../errors.ts";
import type { Entered } from "../fleet/types.ts";
import { bodyPieces } from "../http/body.ts";
import { report } from "../report.ts";
import { beginStream, enter, type Handlers, type Scope, shownReceipt } from "./call.ts";
import { Session } from "./session.ts";

const STOPPED = { ending: "failed", detail: "the server was shut down", exitCode: 125 } as const;

/** Those whose client's half has yet to come. */
const unfed = new Map<string, { session: Session; keyId: string; sandbox: string; timer: NodeJS.Timeout }>();
const unowned = new WeakMap<Sandbox, NodeJS.Timeout>();
const listeners = new WeakMap<Sandbox, Set<(receipt: Receipt) => unknown>>();

/** Who hears of its end. A promise would keep every session that the sandbox has ever had. */
function listenersOf(box: Sandbox) {
  const known = listeners.get(box);
  if (known) return known;
  const made = new Set<(receipt: Receipt) => unknown>();
  listeners.set(box, made);
  void box.ended.then(shownReceipt).then((receipt) => Promise.all([...made].map((tell) => tell(receipt))));
  return made;
}

/** Its work is kept. */
function end({ fleet, caller }: Scope, id: string): void {
  fleet
    .end(caller, id, { discard: false })
    .catch((error) => error?.status === 404 || report(`cannot end sandbox ${id}`, error));
}

/** Ends the sandbox unless a session comes to own it. */
export function awaitOwner(scope: Scope, { box, hosted }: Entered): void {
  const timer = setTimeout(() => end(scope, hosted.id), SILENCE_MS).unref();
  unowned.set(box, timer);
  void box.ended.then(() => clearTimeout(timer));
}

/** A frame is kept until all of it has come. The session has paid for a small one. */
async function* framesIn({ c, caller }: Scope): AsyncGenerator<Framed> {
  const releases: (() => void)[] = [];
  let size = 0;
  async function* counted() {
    for await (const piece of bodyPieces(c, Infinity)) {
      size += PER_PIECE + piece.length;
      if (size > WINDOW) releases.push(hold(caller.memory, PER_PIECE + piece.length));
      yield piece;
    }
  }
  for await (const frame of framesOf(counted())) {
    yield frame;
    for (const release of releases.splice(0)) release();
    size = 0;
  }
}

export const sessions: Handlers<"session" | "feed"> = {
  async session(call) {
    const { caller, input, fleet } = call;
    const { box, hosted } = await enter(call);
    const { keyId, signal } = caller;
    signal.throwIfAborted();
    if (box[GATE].isOver()) throw new ServerError(409, `run ${box.id} has ended`, { kind: "run" });
    const id = randomBytes(16).toString("hex");
    hold(caller.memory, PER_STREAM);
    const session = new Session(box, id, input.events ?? false, beginStream(call, FRAMES), caller);
    const timer = setTimeout(() => session.cut(), SILENCE_MS);
    unfed.set(id, { session, keyId, sandbox: hosted.id, timer });
    if (input.owns) {
      clearTimeout(unowned.get(box));
      fleet.attend(hosted);
    }
    const listening = listenersOf(box);
    const tell = (receipt: Receipt) =>
      session.end({ ...receipt, ...(fleet.draining && receipt.ending === "closed" && STOPPED) });
    listening.add(tell);
    signal.addEventListener("abort", () => {
      listening.delete(tell);
      clearTimeout(timer);
      unfed.delete(id);
      if (input.owns && !box[GATE].isOver()) end(call, hosted.id);
    });
    return RESPONSE_ALREADY_SENT;
  },
  async feed(call) {
    const { c, caller, run } = call;
    const id = `${c.req.param("session")}`;
    const { session, keyId, sandbox, timer } = unfed.get(id) ?? {};
    if (!session || keyId !== caller.keyId || sandbox !== run.hosted.id) {
      throw new ServerError(404, "no such session waits for this key", { kind: "run" });
    }
    clearTimeout(timer);
    unfed.delete(id);
    c.set("patience", SILENCE_MS);
    try {
      let isClosing = false;
      for await (const frame of framesIn(call)) {
        if (!session.isOpen) break;
        if (frame.type !== Wire.close) await session.receive(frame);
        else if (!isClosing) end(call, run.hosted.id);
        isClosing ||= frame.type === Wire.close;
        await breathe();
      }
    } finally {
      session.cut();
    }
  },
};
