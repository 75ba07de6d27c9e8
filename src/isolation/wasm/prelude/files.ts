/** The common part of Node's `fs`, `fs/promises` and `path`. */
import { call } from "./bridge.ts";
import { Bytes, concatenate, toBytes } from "./bytes.ts";

type Path = string | number;
type Encoding = string | { encoding?: string; flag?: string } | undefined;

const STREAMS: Record<Path, 1 | 2 | undefined> = { "/dev/stdout": 1, "/dev/stderr": 2 };
const optionsOf = (options: Encoding) => (typeof options === "string" ? { encoding: options } : (options ?? {}));

function readInput(): Bytes {
  const chunks: Uint8Array[] = [];
  for (let chunk = call("read"); chunk.length > 0; chunk = call("read")) chunks.push(chunk);
  return concatenate(chunks);
}

function withKind<Entry extends { kind: string }>({ kind, ...entry }: Entry) {
  return {
    ...entry,
    isFile: () => kind === "file",
    isDirectory: () => kind === "directory",
    isSymbolicLink: () => kind === "symlink",
  };
}

function write(path: Path, data: unknown, options: Encoding, usualFlag: string): void {
  const { encoding, flag = usualFlag } = optionsOf(options);
  const stream = path === 1 || path === 2 ? path : STREAMS[path];
  if (stream === 1 || stream === 2) call("write", stream, toBytes(data, encoding));
  else call("writeFile", `${path}`, toBytes(data, encoding), flag);
}

function stat(path: string, follow: boolean) {
  const status = call("stat", path, follow);
  return { ...withKind(status), mtime: new Date(status.mtimeMs) };
}

const operations = {
  readFile(path: Path, options?: Encoding) {
    const bytes = path === 0 || path === "/dev/stdin" ? readInput() : new Bytes(call("readFile", `${path}`));
    const { encoding } = optionsOf(options);
    return encoding ? bytes.toString(encoding) : bytes;
  },
  writeFile: (path: Path, data: unknown, options?: Encoding) => write(path, data, options, "w"),
  appendFile: (path: Path, data: unknown, options?: Encoding) => write(path, data, options, "a"),
  readdir: (path: string, { withFileTypes = false } = {}) =>
    call("readdir", path).map((entry) => (withFileTypes ? withKind(entry) : entry.name)),
  stat: (path: string) => stat(path, true),
  lstat: (path: string) => stat(path, false),
  mkdir: (path: string, { recursive = false } = {}) => call("mkdir", path, recursive),
  rm: (path: string, { recursive = false, force = false } = {}) => call("rm", path, recursive, force),
  unlink: (path: string) => call("rm", path, false, false),
  rename: (from: string, to: string) => call("rename", from, to),
  copyFile: (from: string, to: string) => call("copyFile", from, to),
};
const entries = Object.entries(operations) as [string, (...args: unknown[]) => unknown][];

export const promises = Object.fromEntries(
  entries.map(([name, run]) => [name, async (...args: unknown[]) => run(...args)]),
);

export const fs = {
  ...Object.fromEntries(entries.map(([name, run]) => [`${name}Sync`, run])),
  existsSync(path: string): boolean {
    try {
      return Boolean(stat(path, true));
    } catch {
      return false;
    }
  },
  promises,
};

const ask =
  (name: string) =>
  (...parts: string[]) =>
    call("path", name, parts);

export const path = {
  sep: "/",
  join: ask("join"),
  resolve: ask("resolve"),
  normalize: ask("normalize"),
  relative: ask("relative"),
  dirname: ask("dirname"),
  basename: ask("basename"),
  extname: ask("extname"),
  isAbsolute: ask("isAbsolute"),
};
