/** Decides on a `git push` over a stream, such as SSH's. */
import type { Readable } from "node:stream";
import type { PushOrigin, Refusal } from "../../policy/ports.ts";
import { type Gate, judgePush, LARGEST_START } from "./judge.ts";
import { MalformedPush } from "./request.ts";

/** Gives the bytes that it read, which go upstream before the rest. */
export async function gatePushStream(input: Readable, origin: PushOrigin, gate: Gate): Promise<Buffer | Refusal> {
  const start = Buffer.allocUnsafeSlow(LARGEST_START);
  let size = 0;
  let beyond: Buffer = Buffer.alloc(0);
  const { refused } = await judgePush(gate, origin, async (enough) => {
    if (enough(start.subarray(0, size))) return start.subarray(0, size);
    for await (const piece of input.iterator({ destroyOnReturn: false })) {
      const copied = piece.copy(start, size);
      size += copied;
      beyond = piece.subarray(copied);
      if (enough(start.subarray(0, size))) break;
      if (beyond.length > 0) throw new MalformedPush("its commands are over 1MiB");
    }
    return start.subarray(0, size);
  });
  return refused === undefined
    ? Buffer.concat([start.subarray(0, size), beyond])
    : { refused: `the push is refused: ${refused}` };
}
