/** The one walk at the start of a run. */
import { spawn } from "node:child_process";
import { fields, toFields } from "../../../bytes.ts";
import { HELPER_PATH } from "../../../paths.ts";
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
  /** Starts the early copy of everything but `secrets`. */
  copy(secrets: string[]): Promise<void>;
  stop(): Promise<void>;
}

/** With a `stamp` other than "0", this also writes the manifest into `directory`. */
export function walk(directory: string, roots: string[], stamp: string): Promise<Walk> {
  const args = ["workspace", "walk", stamp, directory, ...roots, "--", ...SECRET_NAMES, "--", ...UNCOPIED];
  const child = spawn(HELPER_PATH, args, { env: {} });
  const closed = new Promise<void>((resolve) => child.on("close", () => resolve()));
  const output: Buffer[] = [];
  let complaint = "";
  child.stdin.on("error", () => {});
  child.stdout.on("data", (chunk) => output.push(chunk));
  child.stderr.on("data", (chunk) => {
    complaint += chunk;
  });
  return new Promise((resolve, reject) => {
    const fail = (cause: string) => reject(helperFailure(`look through ${roots[0]}`, cause));
    child.on("error", (error) => fail(error.message));
    child.stdout.on("end", () => {
      const records = fields(Buffer.concat(output));
      // Without the closing record, a secret may have gone unreported.
      if (records.pop() !== "") return void closed.then(() => fail(complaint));
      resolve({
        sightings: records.map((text) => ({ kind: KINDS[text[0] as keyof typeof KINDS], path: text.slice(1) })),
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
