/** E2B's `filesystem.Filesystem` service. */
import { posix } from "node:path";
import * as z from "zod/mini";
import { type Method, streaming, unary } from "../rpc.ts";
import { begin, operate, pathSchema, readFindings, resolvePath } from "./helper.ts";

const CHANGES = ["CREATE", "WRITE", "REMOVE", "RENAME", "CHMOD"];

/** Protobuf's JSON leaves an empty string out. For a change, that must not come to mean the whole home. */
const named = pathSchema.check(z.minLength(1));
const shown = z.object({ path: z.prefault(pathSchema, "") });
const flag = z.optional(z.boolean());

export const filesystemService: Record<string, Method> = {
  Stat: unary(shown, async ({ path }, call) => ({
    entry: (await operate(call, ["stat", resolvePath(call, path)]))[0],
  })),

  ListDir: unary(z.extend(shown, { depth: z.optional(z.int().check(z.gte(0))) }), async ({ path, depth }, call) => ({
    entries: await operate(call, ["list", resolvePath(call, path), `${depth || 1}`]),
  })),

  MakeDir: unary(z.object({ path: named }), async ({ path }, call) => ({
    entry: (await operate(call, ["mkdir", resolvePath(call, path)]))[0],
  })),

  Move: unary(z.object({ source: named, destination: named }), async ({ source, destination }, call) => ({
    entry: (await operate(call, ["rename", resolvePath(call, source), resolvePath(call, destination)]))[0],
  })),

  Remove: unary(z.object({ path: named }), async ({ path }, call) => {
    await operate(call, ["remove", resolvePath(call, path)]);
  }),

  WatchDir: streaming(
    z.extend(shown, { recursive: flag, includeEntry: flag }),
    { keepalive: {} },
    async ({ path: given, recursive, includeEntry }, call, stream) => {
      const top = resolvePath(call, given);
      const watch = begin(call, ["watch", top, `${recursive ? "r" : ""}${includeEntry ? "e" : ""}`]);
      void stream.closed.then(watch.stop);
      for await (const { tag, path, entry } of readFindings(watch.stdout)) {
        const name = posix.relative(top, posix.resolve(top, path)) || ".";
        if (tag === "START") stream.send({ start: {} });
        if (CHANGES.includes(tag)) stream.send({ filesystem: { name, type: `EVENT_TYPE_${tag}`, entry } });
        await stream.drained();
      }
      await watch.finish();
    },
  ),
};
