/** Puts a push to the decision point, whatever carries it. */
import { posix } from "node:path";
import type { Recorder } from "../../evidence/events.ts";
import type { Authorize, PushAction } from "../../policy/actions.ts";
import type { PushOrigin } from "../../policy/ports.ts";
import { Ancestry } from "./ancestry.ts";
import { MalformedPush, PushReader, type PushRequest, type RefUpdate } from "./request.ts";

/** For the commands, of about 8,000 refs, and the commits that follow. The rest is streamed, whatever its size. */
export const LARGEST_START = 1024 * 1024;
/** Git finds a repository with and without these. */
const SUFFIXES = /(?:\/?\.git)+$/i;

/** Gives a push's bytes from its start, once `enough` holds for them or they end. It throws past `LARGEST_START`. */
export type Source = (enough: (bytes: Buffer) => boolean) => Promise<Buffer>;
type Change = RefUpdate & Pick<PushAction, "change">;

const isNothing = (id: string) => /^0+$/.test(id);

/** Undefined where only the pack can tell. Git moves a tag only by force. */
function plainChangeOf({ from, to, ref }: RefUpdate): Change["change"] | undefined {
  if (isNothing(to)) return "delete";
  if (isNothing(from)) return "create";
  if (from === to) return "update";
  return ref.startsWith("refs/tags/") ? "force" : undefined;
}

async function readPush(source: Source): Promise<PushRequest & { changes: Change[] }> {
  const reader = new PushReader();
  const start = await source((bytes) => reader.read(bytes) !== undefined);
  const push = reader.read(start.length > 0 ? start : Buffer.from("0000"));
  if (!push) throw new MalformedPush("its commands have no end");
  const ancestry = new Ancestry(push.updates.filter((update) => !plainChangeOf(update)));
  const isSettled = (bytes: Buffer) =>
    ancestry.read(bytes.subarray(reader.size, LARGEST_START)) || bytes.length >= LARGEST_START;
  if (ancestry.unproven.size > 0) isSettled(await source(isSettled));
  const changeOf = (update: RefUpdate) => plainChangeOf(update) ?? (ancestry.unproven.has(update) ? "force" : "update");
  return { ...push, changes: push.updates.map((update) => ({ ...update, change: changeOf(update) })) };
}

function describe({ change, from, to, ref }: Change): string {
  const ids = change === "create" ? `at ${to}` : change === "delete" ? `at ${from}` : `from ${from} to ${to}`;
  return `${change} ${ref} ${ids}${change === "force" ? " (not shown to be a fast-forward)" : ""}`;
}

export interface Gate {
  authorize: Authorize;
  record: Recorder;
}

/** `push` is undefined where it could not be read. */
export async function judgePush(
  { authorize, record }: Gate,
  { host, port, path, parent, signal }: PushOrigin,
  source: Source,
): Promise<{ push?: PushRequest; refused?: string; seq?: number }> {
  const repository = posix.resolve("/", path).replace(SUFFIXES, "").slice(1);
  const target = `push ${host}:${port}/${repository.slice(0, 200)}`;
  let push: Awaited<ReturnType<typeof readPush>>;
  try {
    push = await readPush(source);
  } catch (error) {
    if (!(error instanceof MalformedPush)) throw error;
    return {
      refused: error.message,
      seq: record({ type: "tool", parent, decision: "deny", target, reason: error.message }),
    };
  }
  const { changes, options } = push;
  const [first, ...others] = changes.map(
    ({ ref, change }): PushAction => ({ kind: "push", host, port, repository, ref, change }),
  );
  // Git sends no commands when there is nothing to push, and to try its login before a large push.
  if (!first) return { push };
  const shown = () => ({
    push: `${host}:${port}/${repository}`,
    refs: changes.map(describe).join("\n"),
    ...(options.length > 0 && { options: options.join("\n") }),
  });
  const { allowed, reason, seq } = await authorize({ actions: [first, ...others], target, shown, parent, signal });
  return { push, seq, refused: allowed ? undefined : reason };
}
