/** E2B's `process.Process` service: commands and terminals. */
import * as z from "zod/mini";
import { ServerError } from "../../errors.ts";
import { operate, pathSchema, resolvePath } from "../files/helper.ts";
import { type Call, type Method, streaming, unary } from "../rpc.ts";
import { environmentOf, variablesSchema } from "../target.ts";
import { type Note, Table } from "./table.ts";

const KEEPALIVE = { event: { keepalive: {} } };

const word = z.string().check(z.regex(/^[^\0]*$/, "holds a NUL"));
const extent = z.int().check(z.gte(1), z.lte(65_535));
const pty = z.object({ size: z.object({ cols: extent, rows: extent }) });
const bytes = z.pipe(
  z.string().check(z.regex(/^[\w+/-]*={0,2}$/, "expected base64")),
  z.transform((text) => Buffer.from(text, "base64")),
);
const selector = z.union([z.object({ pid: z.int() }), z.object({ tag: z.string() })]);
const selected = z.object({ process: selector });

const startSchema = z.object({
  process: z.object({
    cmd: word.check(z.minLength(1)),
    args: z.prefault(z.array(word), []),
    envs: z.prefault(variablesSchema, {}),
    cwd: z.optional(pathSchema),
  }),
  pty: z.optional(pty),
  tag: z.optional(z.string().check(z.maxLength(256))),
  stdin: z.prefault(z.boolean(), true),
});

async function directoryOf(call: Call, cwd: string | undefined): Promise<string | undefined> {
  if (!cwd) return undefined;
  const path = resolvePath(call, cwd);
  await operate(call, ["enter", path]).catch((error) => {
    throw error?.status === 404 ? new ServerError(400, `the cwd ${JSON.stringify(path)} does not exist`) : error;
  });
  return path;
}

export const processService: Record<string, Method> = {
  Start: streaming(startSchema, KEEPALIVE, async ({ process: config, pty, tag, stdin }, call, stream) => {
    const note: Note = { config, tag, input: pty ? "pty" : stdin ? "stdin" : "none" };
    const options = {
      cwd: await directoryOf(call, config.cwd),
      env: { ...environmentOf(call.hosted, call.box), ...config.envs },
      terminal: pty && { columns: pty.size.cols, rows: pty.size.rows },
    };
    const command = await Table.of(call.box).start(note, options, stream);
    if (call.timeout) {
      // As on E2B, the timeout is the command's own, and holds when its client has gone.
      const timer = setTimeout(() => command.signal("SIGKILL"), call.timeout);
      void command.child.exited.then(() => clearTimeout(timer));
    }
    await stream.closed;
  }),

  Connect: streaming(selected, KEEPALIVE, async ({ process }, { box }, stream) => {
    (await Table.of(box).find(process)).attach(stream);
    await stream.closed;
  }),

  List: unary(z.object({}), async (_, { box }) => ({
    processes: (await Table.of(box).list()).map(({ pid, note: { config, tag } }) => ({ pid, config, tag })),
  })),

  Update: unary(z.extend(selected, { pty }), async ({ process, pty: { size } }, { box }) => {
    const { child, note } = await Table.of(box).find(process);
    if (note.input !== "pty") throw new ServerError(409, "the command has no terminal to resize");
    child.resize(size.cols, size.rows);
  }),

  SendInput: unary(
    z.extend(selected, { input: z.union([z.object({ stdin: bytes }), z.object({ pty: bytes })]) }),
    async ({ process, input }, { box, share }) => {
      const command = await Table.of(box).find(process);
      if ("pty" in input !== (command.note.input === "pty")) {
        throw new ServerError(409, "a terminal takes pty.sendInput, and any other command commands.sendStdin");
      }
      await Table.of(box).write(command, "pty" in input ? input.pty : input.stdin, share);
    },
  ),

  CloseStdin: unary(selected, async ({ process }, { box }) => {
    const { child, note } = await Table.of(box).find(process);
    if (note.input === "pty") throw new ServerError(409, "a terminal's input cannot be closed; send it Ctrl-D (0x04)");
    child.stdin.end();
  }),

  SendSignal: unary(
    z.extend(selected, { signal: z.literal(["SIGNAL_SIGKILL", "SIGNAL_SIGTERM", 9, 15]) }),
    async ({ process, signal }, { box }) => {
      const command = await Table.of(box).find(process);
      command.signal(signal === "SIGNAL_SIGKILL" || signal === 9 ? "SIGKILL" : "SIGTERM");
    },
  ),
};
