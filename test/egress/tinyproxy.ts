import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { directoryWith, freePort, onPath, startProgram } from "../support/servers/program.ts";

/** A real forward proxy on loopback. `settings` are further lines of its configuration. */
export async function startTinyproxy(settings = "") {
  const port = await freePort();
  const cwd = directoryWith({ conf: `Port ${port}\nListen 127.0.0.1\nLogFile "log"\nLogLevel Info\n${settings}\n` });
  const log = () => (existsSync(join(cwd, "log")) ? readFileSync(join(cwd, "log"), "utf8") : "");
  const ready = async () => expect(log()).toContain("Accepting connections");
  const close = await startProgram([onPath("tinyproxy") ?? "tinyproxy", "-d", "-c", "conf"], { cwd }, ready);
  return { port, url: `http://127.0.0.1:${port}`, log, close };
}
