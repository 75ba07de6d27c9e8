/** Lets any process that reads a live run's changes have its supervisor fetch them first. */
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { connect, createServer } from "node:net";
import { text } from "node:stream/consumers";
import { CofferdamError, errnoOf, messageOf } from "../../../errors.ts";
import { printable } from "../../../text.ts";

/** In the workspace's state directory. workspace.ts looks for the same name. */
const SOCKET = "refresh";
const PATIENCE_MS = 120_000;

/** A socket's path holds only 107 bytes, so it goes through a descriptor. */
const addressIn = (fd: number) => `/proc/self/fd/${fd}/${SOCKET}`;

/** Gives the function that stops it. */
export async function serveRefresh(directory: string, fetch: () => Promise<void>): Promise<() => void> {
  const fd = openSync(directory, "r");
  const server = createServer(async (socket) => {
    socket.on("error", () => {});
    socket.end(await fetch().then(() => "", messageOf));
  });
  await once(server.listen(addressIn(fd)).unref(), "listening");
  return () => void server.close(() => closeSync(fd));
}

/** Without a supervisor, the layer is all that there is. */
export async function refresh(directory: string): Promise<void> {
  let fd: number | undefined;
  let problem: string;
  try {
    fd = openSync(directory, "r");
    problem = await text(connect({ path: addressIn(fd), signal: AbortSignal.timeout(PATIENCE_MS) }));
  } catch (error) {
    problem = ["ENOENT", "ECONNREFUSED"].includes(errnoOf(error) ?? "") ? "" : messageOf(error);
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
  if (!problem) return;
  throw new CofferdamError("workspace", `cannot fetch the sandbox's changes: ${printable(problem)}`, {
    fix: "Try again, or end the run to see what has been fetched so far.",
  });
}
