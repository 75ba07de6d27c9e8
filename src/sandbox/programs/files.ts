import { constants } from "node:fs";
import { getSystemErrorMap } from "node:util";
import { CofferdamError } from "../../errors.ts";
import type { Recorder } from "../../evidence/events.ts";
import type { SandboxProcess } from "../../isolation/index.ts";
import { printable } from "../../text.ts";
import type { ExecOptions } from "../types.ts";
import { collect } from "./exec.ts";

export interface FileInfo {
  name: string;
  type: "file" | "directory" | "symlink" | "special";
  size: number;
  /** The permission bits. */
  mode: number;
  modified: Date;
}

interface WriteOptions extends Pick<ExecOptions, "timeout"> {
  /** @internal It is not checked. */
  parent?: number;
}

const TYPES: Record<number, FileInfo["type"]> = {
  [constants.S_IFREG]: "file",
  [constants.S_IFDIR]: "directory",
  [constants.S_IFLNK]: "symlink",
};

function parseRecords(output: Buffer): FileInfo[] {
  return [...output.toString().matchAll(/(\d+) (\d+) (-?\d+) ([^\0]*)\0/gy)].map(
    ([, mode, size, modified, name = ""]) => ({
      name,
      type: TYPES[Number(mode) & constants.S_IFMT] ?? "special",
      size: Number(size),
      mode: Number(mode) & 0o7777,
      modified: new Date(Number(modified)),
    }),
  );
}

/**
 * The sandbox's files. Paths are relative to the workspace. Every operation runs inside, with the workload's rights,
 * so no path or symlink leads to the host. A failure's `cause.code` is the system's, such as `ENOENT`.
 *
 * @example
 * await box.files.write("src/answer.js", "export default 42;\n");
 */
export class Files {
  readonly #helper: (args: string[]) => SandboxProcess;
  readonly #record: Recorder;

  /** @internal */
  constructor(helper: (args: string[]) => SandboxProcess, record: Recorder) {
    this.#helper = helper;
    this.#record = record;
  }

  /** As UTF-8 text. */
  async read(path: string, options?: Pick<ExecOptions, "maxOutput" | "timeout" | "signal">): Promise<string> {
    return (await this.readBytes(path, options)).toString();
  }

  /** It rejects for a file above `maxOutput`, by default 64 MiB. */
  readBytes(path: string, options?: Pick<ExecOptions, "maxOutput" | "timeout" | "signal">): Promise<Buffer> {
    return this.#operate("read", [path], options);
  }

  /** Creates or replaces the file, and makes the directories above it. */
  write(path: string, content: string | Uint8Array, options?: WriteOptions): Promise<void> {
    return this.#change("write", [path], { ...options, input: content });
  }

  /** A directory's entries, by name. */
  async list(path = "."): Promise<FileInfo[]> {
    return parseRecords(await this.#operate("list", [path])).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** Undefined if nothing is there. A symlink is described, not followed. */
  async stat(path: string): Promise<FileInfo | undefined> {
    try {
      return parseRecords(await this.#operate("stat", [path]))[0];
    } catch (error) {
      if (["ENOENT", "ENOTDIR"].includes(`${((error as Error).cause as NodeJS.ErrnoException)?.code}`))
        return undefined;
      throw error;
    }
  }

  /** Makes the directories above it too. */
  mkdir(path: string): Promise<void> {
    return this.#change("mkdir", [path]);
  }

  /** A directory goes with all that it holds. */
  remove(path: string): Promise<void> {
    return this.#change("remove", [path]);
  }

  rename(from: string, to: string): Promise<void> {
    return this.#change("rename", [from, to]);
  }

  async #change(action: string, paths: string[], options: ExecOptions = {}): Promise<void> {
    this.#record({ type: "file", action, target: paths[0], to: paths[1], parent: options.parent });
    await this.#operate(action, paths, options);
  }

  async #operate(action: string, paths: string[], options: ExecOptions = {}): Promise<Buffer> {
    const { exitCode, stdout } = await collect(() => this.#helper(["file", action, ...paths]), options);
    if (exitCode === 0) return stdout;
    const [code, description] = (exitCode < 124 && getSystemErrorMap().get(-exitCode)) || [
      "EIO",
      `it was stopped (${exitCode})`,
    ];
    const cause = Object.assign(new Error(description), { code });
    throw new CofferdamError("file", `cannot ${action} ${printable(paths.join(" to "))}: ${description}`, { cause });
  }
}
