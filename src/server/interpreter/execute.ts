/** Streams one cell's output to its client, as JSON lines. */

import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { GATE, type Sandbox } from "../../sandbox/sandbox.ts";
import { toServerError } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import { report } from "../report.ts";
import { asciiJson } from "./ascii.ts";
import type { Cell, CodeContext } from "./context.ts";
import type { Death, Output } from "./kernel.ts";

/** Proxies, and `fetch` itself, give up on a response that stays silent. */
const KEEPALIVE_MS = 20_000;

const DROPPED = {
  ...{ type: "error", name: "OutputLimit", traceback: "" },
  value: "some output was dropped, since the tenant may hold no more of the server's memory",
};

/** The package's types promise its callers that these are strings. */
const TEXTS = ["text", "html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "javascript"];

function typed(formats: Record<string, unknown>): object {
  const others = TEXTS.filter((name) => typeof (formats[name] ?? "") !== "string");
  return { ...formats, ...Object.fromEntries(others.map((name) => [name, JSON.stringify(formats[name])])) };
}

function eventOf(output: Output): object {
  if (output.type === "begin") return { type: "number_of_executions", execution_count: output.count };
  if (output.type === "result") return { ...typed(output.formats), type: "result", is_main_result: output.main };
  if (output.type === "error") return output;
  return { ...output, timestamp: Date.now() * 1e6 };
}

function failure(thrown: unknown): Death {
  const { status, message, cause } = toServerError(thrown);
  if (status === 500) report("a cell failed", cause);
  return { name: "SandboxError", value: message };
}

export async function execute(
  { box, context, cell }: { box: Sandbox; context: CodeContext; cell: Cell },
  response: ServerResponse,
  { signal, memory }: Caller,
): Promise<void> {
  const write = async (event: object) => {
    if (signal.aborted || response.writableEnded) return;
    const line = asciiJson(event);
    // It may wait here for longer than its kernel lives.
    const fits = memory.take(line.length);
    if (!response.write(`${fits ? line : asciiJson(DROPPED)}\n`))
      await once(response, "drain", { signal }).catch(() => {});
    if (fits) memory.giveBack(line.length);
  };
  response.writeHead(200, { "content-type": "application/x-ndjson", "cache-control": "no-store" }).flushHeaders();
  const keepalive = setInterval(() => response.writableNeedDrain || write({ type: "keepalive" }), KEEPALIVE_MS);
  let death = await context.run(cell, (output) => write(eventOf(output)), signal).catch(failure);
  clearInterval(keepalive);
  if (death && box[GATE].isOver()) {
    const { ending } = await box.ended;
    // The client takes a broken connection to mean that the sandbox was killed or timed out.
    if (["closed", "killed", "timeout"].includes(ending)) return void response.destroy();
    const isLimit = ending === "memory" || ending === "disk";
    death = {
      name: "SandboxEnded",
      value: `the sandbox ended: ${isLimit ? `it reached its ${ending} limit` : ending}`,
    };
  }
  if (death) await write({ type: "error", ...death, traceback: "" });
  await write({ type: "end_of_execution" });
  response.end();
}
