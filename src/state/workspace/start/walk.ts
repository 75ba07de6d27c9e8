/** The one walk at the start of a run. */
import { spawn } from "node:child_process";
import type { Readable } from "node:stream";
import { fields, toFields } from "../../../bytes.ts";
import { HELPER_PATH } from "../../../paths.ts";
import { type HostCommand, MOST_PRINTED } from "../git/program.ts";
import { helperFailure } from "../helper.ts";
import { SECRET_NAMES } from "./secrets.ts";

/** Nobody merges these by hand, so the early copy passes over them. */
const UNCOPIED = ["node_modules", ".git/objects", ".git/lfs", ".git/hooks", "site-packages", "__pycache__", "target"];

/** How long a start waits for the early copy. A small workspace is done by then, and a large one goes on meanwhile. */
const COPY_WAIT_MS = 3;

export interface Sighting {
  kind: "file" | "link" | "directory" | "socket" | "closed";
  path: string;
}

const KINDS = { f: "file", l: "link", d: "directory", s: "socket", "!": "closed" } as const;

export interface Walk {
  sightings: Sighting[];
  /** What the program beside it printed. */
  printed: Promise<Buffer>;
  /** Starts the early copy of everything but `secrets`. */
  copy(secrets: string[]): Promise<void>;
  stop(): Promise<void>;
}

/** All that comes from the stream, however that ends. Past `most` bytes it is cut off, and gives none. */
function gather(stream: Readable | undefined, most = Infinity): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  return new Promise((resolve) => {
    const settle = () => resolve(Buffer.concat(chunks));
    if (!stream) return settle();
    stream.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= most) return void chunks.push(chunk);
      chunks.length = 0;
      stream.destroy();
    });
    for (const event of ["end", "error", "close"]) stream.on(event, settle);
  });
}

/** With a `stamp` other than "0", this also writes the manifest into `directory`. The helper starts `beside` too. */
export function walk(directory: string, roots: string[], stamp: string, beside?: HostCommand): Promise<Walk> {
  const own = ["workspace", "walk", stamp, directory, ...roots, "--", ...SECRET_NAMES, "--", ...UNCOPIED];
  const args = beside ? ["workspace", "beside", `${beside.argv.length}`, ...beside.argv, HELPER_PATH, ...own] : own;
  const stdio = Array<"pipe">(beside ? 4 : 3).fill("pipe");
  const child = spawn(HELPER_PATH, args, { env: beside?.env ?? {}, cwd: "/", stdio });
  const closed = new Promise<void>((resolve) => child.on("close", () => resolve()));
  const [output, complaint] = [gather(child.stdout), gather(child.stderr)];
  const printed = gather(child.stdio[3] as Readable, MOST_PRINTED);
  child.stdin.on("error", () => {});
  return new Promise((resolve, reject) => {
    const fail = (cause: unknown) => reject(helperFailure(`look through ${roots[0]}`, `${cause}`));
    child.on("error", (error) => fail(error.message));
    output.then((bytes) => {
      const records = fields(bytes);
      // Without the closing record, a secret may have gone unreported.
      if (records.pop() !== "") return void complaint.then(fail);
      resolve({
        sightings: records.map((text) => ({ kind: KINDS[text[0] as keyof typeof KINDS], path: text.slice(1) })),
        printed,
        async copy(secrets) {
          if (child.stdin.destroyed) return;
          await new Promise<void>((sent) => child.stdin.once("close", sent).end(toFields([...secrets, ""]), sent));
          await Promise.race([closed, new Promise((waited) => setTimeout(waited, COPY_WAIT_MS))]);
        },
        stop() {
          child.kill("SIGKILL");
          return closed;
        },
      });
    });
  });
}
