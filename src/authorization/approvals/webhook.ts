/**
 * Puts a held action to a webhook. The answer comes back in a response, so the supervisor listens on no port: while
 * the receiver says 202, it is asked again.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../errors.ts";
import { ancestry, describeEvent } from "../../evidence/chain.ts";
import type { Recorder } from "../../evidence/events.ts";
import { type Endpoint, isSigned, newMessageId, sendWebhook, type WebhookReply } from "../../webhook.ts";
import type { Approval, ApprovalAnswer, ApprovalCallback } from "./types.ts";

const PAUSE_MS = { first: 250, waiting: 2000, failing: 15_000 };
/** A receiver may keep a request open for this long, and answer as soon as the person has. */
const LONG_POLL_MS = 60_000;
const FAREWELL_MS = 2000;
const PENDING = 202;
/** The receiver only passes the news on, and the answer will come another way. */
const NO_ANSWER = 204;

/** The id is random and is answered once, so a signed answer is of no use a second time, or for another action. */
function readAnswer({ key }: Endpoint, reply: WebhookReply, approval: Approval): ApprovalAnswer {
  if (!isSigned(key, reply)) throw new Error("its answer's signature is missing, wrong, or more than 5 minutes old");
  const { type, data } = JSON.parse(reply.body.toString());
  // One key signs both ways, so the type is what tells an answer from our own request, sent back.
  if (type !== "approval.answered") throw new Error("its answer's type is not approval.answered");
  const { id, digest, ...answer } = data;
  if (id !== approval.id || digest !== approval.digest) throw new Error("its answer is for another action");
  return answer;
}

export function askWebhook(endpoint: Endpoint, record: Recorder): ApprovalCallback {
  return async (approval, { signal }) => {
    const { id, run, digest, seq, target } = approval;
    const chain = ancestry(run, seq).map(describeEvent);
    let message = { type: "approval.requested", id: newMessageId(), data: { ...approval, chain } as object };
    let reported = false;
    // So that the receiver can take its prompt down. It is a courtesy: a late answer does nothing in any case.
    const farewell = { type: "approval.closed", data: { id, run } };
    signal.addEventListener("abort", () => sendWebhook(endpoint, farewell, { deadline: FAREWELL_MS }).catch(() => {}));

    for (let pause = PAUSE_MS.first; ; pause *= 2) {
      try {
        const reply = await sendWebhook(endpoint, message, { signal, deadline: LONG_POLL_MS });
        if (reply.status < 200 || reply.status > 299) throw new Error(`it replied with status ${reply.status}`);
        if (reply.status === NO_ANSWER) return undefined;
        if (reply.status !== PENDING) return readAnswer(endpoint, reply, approval);
        message = { type: "approval.waiting", id: newMessageId(), data: { id, run, digest } };
        pause = Math.min(pause, PAUSE_MS.waiting);
      } catch (error) {
        if (signal.aborted) return undefined;
        const reason = `the webhook is tried again: ${messageOf(error).slice(0, 200)}`;
        if (!reported) record({ type: "approval", action: "webhook", parent: seq, id, target, reason });
        reported = true;
        pause = Math.min(pause, PAUSE_MS.failing);
      }
      await sleep(pause, undefined, { signal });
    }
  };
}
