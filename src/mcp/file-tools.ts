/** The tools for files. Each works inside the sandbox, with the workload's rights. */
import { z } from "zod";
import { CofferdamError } from "../errors.ts";
import { formatSize } from "../policy/units.ts";
import { printable } from "../text.ts";
import { imageTypeOf, LARGEST_FILE, PAGE, pageOfLines, replaceIn, textOf } from "./contents.ts";
import { type Define, READS } from "./define.ts";
import type { Call, Session } from "./session.ts";

/** In base64 this is the 5 MB that model providers take. */
const LARGEST_IMAGE = 3_750_000;
const MOST_LISTED = 200;
/** For a pipe or a device, which may never end. */
const PATIENCE = "30s";
const WRITES = { readOnlyHint: false, destructiveHint: true, openWorldHint: false };
const PATH = z.string().min(1).max(4096).describe("Relative to the workspace, or absolute");
const LINE = z.int().min(1).default(1).describe("The line to start at");
const NEXT = z.int().optional().describe("The offset at which to go on, if there is more");

async function read(path: string, { box, signal }: Call): Promise<Buffer> {
  try {
    return await box.files.readBytes(path, { maxOutput: LARGEST_FILE, timeout: PATIENCE, signal });
  } catch (cause) {
    // The library's advice, to raise `maxOutput`, is none that a model can take.
    if (!(cause instanceof CofferdamError && cause.message.startsWith("the output is larger"))) throw cause;
    const fix = "Use a program, such as head, grep or sed.";
    throw new CofferdamError("file", `${printable(path)} is larger than ${formatSize(LARGEST_FILE)}`, { fix, cause });
  }
}

const write = (path: string, bytes: Buffer, { box, parent }: Call) =>
  box.files.write(path, bytes, { timeout: PATIENCE, parent });

export function addFileTools(define: Define, session: Session): void {
  define("read_file", {
    title: "Read a file",
    description:
      `Reads a text file in the sandbox, up to ${PAGE} characters at a time. A PNG, JPEG, GIF or WebP comes as an ` +
      "image. Another binary file is only described.",
    annotations: READS,
    input: { path: PATH, offset: LINE, limit: z.int().min(1).optional().describe("How many lines at most") },
    output: { kind: z.enum(["text", "image", "binary"]), size: z.int(), text: z.string().optional(), nextOffset: NEXT },
    async run({ path, offset, limit }, call) {
      const bytes = await read(path, call);
      const { length: size } = bytes;
      const mimeType = imageTypeOf(bytes);
      if (mimeType && size <= LARGEST_IMAGE) {
        return {
          data: { kind: "image" as const, size },
          content: { type: "image", mimeType, data: bytes.toString("base64") },
        };
      }
      const whole = mimeType ? undefined : textOf(bytes);
      if (whole !== undefined) {
        const page = pageOfLines(whole, offset, limit);
        return { data: { kind: "text" as const, size, ...page }, content: page.text || "[The file is empty.]" };
      }
      const text = mimeType
        ? `[An image of ${size} bytes. To see it, scale it to under ${LARGEST_IMAGE}.]`
        : `[A binary file of ${size} bytes, which begins ${bytes.toString("hex", 0, 16)}. Read it with a program.]`;
      return { data: { kind: "binary" as const, size, text }, content: text };
    },
  });

  define("write_file", {
    title: "Write a file",
    description: "Creates or replaces a file in the sandbox, and makes the directories above it.",
    annotations: { ...WRITES, idempotentHint: true },
    input: {
      path: PATH,
      content: z.string(),
      encoding: z.enum(["utf8", "base64"]).default("utf8").describe("base64 is for a binary file"),
    },
    output: { size: z.int() },
    async run({ path, content, encoding }, call) {
      const bytes = Buffer.from(content, encoding);
      // Node skips what it cannot decode.
      if (encoding === "base64" && bytes.toString("base64").replaceAll("=", "") !== content.replace(/[\s=]/g, "")) {
        throw new CofferdamError("file", "the content is not base64", { fix: "For text, leave encoding out." });
      }
      await session.inTurn(() => write(path, bytes, call));
      return { data: { size: bytes.length }, content: `Wrote ${bytes.length} bytes.` };
    },
  });

  define("edit_file", {
    title: "Edit a file",
    description: "Replaces exact text in a file in the sandbox. The text must occur once, unless replace_all is set.",
    annotations: WRITES,
    input: { path: PATH, old_text: z.string().min(1), new_text: z.string(), replace_all: z.boolean().default(false) },
    output: { replaced: z.int() },
    run: ({ path, old_text, new_text, replace_all }, call) =>
      session.inTurn(async () => {
        const { bytes, count } = replaceIn(await read(path, call), old_text, new_text, replace_all);
        await write(path, bytes, call);
        return { data: { replaced: count }, content: `Replaced it ${count === 1 ? "once" : `${count} times`}.` };
      }),
  });

  define("list_files", {
    title: "List a directory",
    description: `Lists one directory in the sandbox by name, ${MOST_LISTED} entries at a time.`,
    annotations: READS,
    input: { path: PATH.default("."), offset: LINE.describe("The entry to start at") },
    output: { entries: z.array(z.object({ name: z.string(), type: z.string(), size: z.number() })), nextOffset: NEXT },
    async run({ path, offset }, { box }) {
      const rest = (await box.files.list(path)).slice(offset - 1);
      const entries = rest.slice(0, MOST_LISTED).map(({ name, type, size }) => ({ name, type, size }));
      const lines = entries.map(
        ({ name, type, size }) => printable(name) + (type === "directory" ? "/" : `\t${type === "file" ? size : type}`),
      );
      const nextOffset = rest.length > MOST_LISTED ? offset + MOST_LISTED : undefined;
      if (nextOffset) lines.push(`[${rest.length - MOST_LISTED} more follow. Go on with offset ${nextOffset}.]`);
      return { data: { entries, nextOffset }, content: lines.join("\n") || "[There are no entries.]" };
    },
  });

  define("diff", {
    title: "Show the changes",
    description:
      "Shows what the sandbox has changed in the workspace, as a patch. None of it is in the person's own files " +
      "until they apply it, which you cannot do: give them the command that this returns.",
    annotations: READS,
    input: { paths: z.array(PATH).max(100).default([]).describe("Only the changes at or below these"), offset: LINE },
    output: { run: z.string(), summary: z.string(), patch: z.string(), nextOffset: NEXT },
    async run({ paths, offset }, { box }) {
      const changes = (await box.changes()).filter(({ git }) => !git);
      const listed = changes.filter(({ leftOut }) => leftOut !== "ignored");
      const summary = [
        `Unapplied changes: ${listed.length}, and ${changes.length - listed.length} that git ignores.`,
        ...(offset > 1 ? [] : listed.slice(0, MOST_LISTED)).map(
          ({ status, path, leftOut }) =>
            `${status} ${printable(path.slice(0, 200))}${leftOut ? ` (apply leaves it out: ${leftOut})` : ""}`,
        ),
        ...(offset === 1 && listed.length > MOST_LISTED ? [`and ${listed.length - MOST_LISTED} more`] : []),
        `The person applies them with: cofferdam apply ${box.id}`,
      ].join("\n");
      const whole = (await box.diff(paths)).replace(/^GIT binary patch\n.*?\n\n/gms, "Binary files differ\n");
      const { text: patch, nextOffset } = pageOfLines(whole, offset);
      return { data: { run: box.id, summary, patch, nextOffset }, content: `${summary}\n\n${patch}` };
    },
  });
}
