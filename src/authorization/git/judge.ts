/** Puts a push to the decision point, whatever carries it. */
import { posix } from "node:path";
import type { Recorder } from "../../evidence/events.ts";
import type { Authorize, PushAction } from "../../policy/actions.ts";
import type { PushOrigin } from "../../policy/ports.ts";
import { MalformedPush, type PushRequest, type RefUpdate } from "./request.ts";

/** About 8,000 refs. The pack that follows them is streamed, whatever its size. */
export const LARGEST_COMMANDS = 1024 * 1024;
/** Git finds a repository with and without these. */
const SUFFIXES = /(?:\/?\.git)+$/i;

const isNothing = (id: string) => /^0+$/.test(id);
const changeOf = ({ from, to }: RefUpdate) => (isNothing(to) ? "delete" : isNothing(from) ? "create" : "update");

function describe(update: RefUpdate): string {
  const { from, to, ref } = update;
  const ids = { create: `at ${to}`, delete: `at ${from}`, update: `from ${from} to ${to}` };
  return `${changeOf(update)} ${ref} ${ids[changeOf(update)]}`;
}

export interface Gate {
  authorize: Authorize;
  record: Recorder;
}

/** `push` is undefined where it could not be read. */
export async function judgePush(
  { authorize, record }: Gate,
  { host, port, path, parent, signal }: PushOrigin,
  read: () => Promise<PushRequest>,
): Promise<{ push?: PushRequest; refused?: string; seq?: number }> {
  const repository = posix.resolve("/", path).replace(SUFFIXES, "").slice(1);
  const target = `push ${host}:${port}/${repository.slice(0, 200)}`;
  let push: PushRequest;
  try {
    push = await read();
  } catch (error) {
    if (!(error instanceof MalformedPush)) throw error;
    return {
      refused: error.message,
      seq: record({ type: "tool", parent, decision: "deny", target, reason: error.message }),
    };
  }
  const { updates, options } = push;
  const [first, ...others] = updates.map(
    (update): PushAction => ({ kind: "push", host, port, repository, ref: update.ref, change: changeOf(update) }),
  );
  // Git sends no commands when there is nothing to push, and to try its login before a large push.
  if (!first) return { push };
  const shown = () => ({
    push: `${host}:${port}/${repository}`,
    refs: updates.map(describe).join("\n"),
    ...(options.length > 0 && { options: options.join("\n") }),
  });
  const { allowed, reason, seq } = await authorize({ actions: [first, ...others], target, shown, parent, signal });
  return { push, seq, refused: allowed ? undefined : reason };
}
