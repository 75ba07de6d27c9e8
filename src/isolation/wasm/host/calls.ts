/** All that a program in QuickJS can ask of its host. Files are the sandbox's own, as any tier's workload sees them. */
import * as fs from "node:fs";
import { posix } from "node:path";
import { setImmediate, setTimeout } from "node:timers/promises";
import type { Job } from "./job.ts";

export interface FetchRequest {
  url: string;
  method: string;
  headers: [string, string][];
  redirect: "follow" | "manual" | "error";
}

const PATH_FUNCTIONS = ["join", "resolve", "normalize", "relative", "dirname", "basename", "extname", "isAbsolute"];

function kindOf(entry: fs.Stats | fs.Dirent): string {
  return entry.isFile() ? "file" : entry.isDirectory() ? "directory" : entry.isSymbolicLink() ? "symlink" : "special";
}

/** A path is made a string, since a number would name one of the host's own descriptors. */
function fileCalls() {
  return {
    readFile: (path: string) => fs.readFileSync(`${path}`),
    writeFile: (path: string, data: Uint8Array, flag: string) => fs.writeFileSync(`${path}`, data, { flag }),
    readdir: (path: string) =>
      fs.readdirSync(`${path}`, { withFileTypes: true }).map((entry) => ({ name: entry.name, kind: kindOf(entry) })),
    stat(path: string, follow: boolean) {
      const status = (follow ? fs.statSync : fs.lstatSync)(`${path}`);
      return { kind: kindOf(status), size: status.size, mode: status.mode, mtimeMs: status.mtimeMs };
    },
    mkdir: (path: string, recursive: boolean) => fs.mkdirSync(`${path}`, { recursive }),
    rm: (path: string, recursive: boolean, force: boolean) => fs.rmSync(`${path}`, { recursive, force }),
    rename: (from: string, to: string) => fs.renameSync(`${from}`, `${to}`),
    copyFile: (from: string, to: string) => fs.copyFileSync(`${from}`, `${to}`),
    cwd: () => process.cwd(),
    chdir: (path: string) => process.chdir(`${path}`),
    path(name: string, parts: string[]) {
      if (PATH_FUNCTIONS.includes(name)) return posix[name as "join"](...parts);
    },
  };
}

/** Timers and requests, each under a number that the program chose. All end with the evaluation. */
function waitingCalls(ended: AbortSignal) {
  const controllers = new Map<number, AbortController>();
  const bodies = new Map<number, ReadableStreamDefaultReader<Uint8Array>>();
  ended.addEventListener("abort", () => {
    for (const controller of controllers.values()) controller.abort();
  });
  const signalFor = (key: number) => {
    const controller = new AbortController();
    controllers.set(key, controller);
    return controller.signal;
  };
  const cancel = (key: number) => {
    controllers.get(key)?.abort();
    controllers.delete(key);
    bodies.delete(key);
  };
  return {
    cancel,
    async sleep(key: number, milliseconds: number) {
      const options = { signal: signalFor(key) };
      await (milliseconds < 0 ? setImmediate(null, options) : setTimeout(milliseconds, null, options));
      controllers.delete(key);
    },
    async fetch(key: number, { url, method, headers, redirect }: FetchRequest, body: Uint8Array | undefined) {
      const response = await fetch(`${url}`, { method, headers, redirect, body, signal: signalFor(key) });
      if (response.body) bodies.set(key, response.body.getReader());
      const { status, statusText, redirected } = response;
      return { status, statusText, redirected, url: response.url, headers: [...response.headers] };
    },
    async readBody(key: number) {
      const chunk = (await bodies.get(key)?.read())?.value;
      if (!chunk) cancel(key);
      return chunk;
    },
  };
}

export function hostCalls(job: Job, ended: AbortSignal, exit: (code: number) => void) {
  return {
    ...fileCalls(),
    ...waitingCalls(ended),
    exit,
    read: (): Uint8Array => job.read(),
    write: (stream: 1 | 2, data: string | Uint8Array) =>
      job.write(stream === 1 ? 1 : 2, data instanceof Uint8Array ? data : Buffer.from(`${data}`)),
    recode: (data: string | Uint8Array, encoding: string): string | Uint8Array =>
      data instanceof Uint8Array
        ? Buffer.from(data).toString(encoding as BufferEncoding)
        : Buffer.from(`${data}`, encoding as BufferEncoding),
  };
}

export type HostCalls = ReturnType<typeof hostCalls>;
