/** Turns what a cell gives or throws into a message. */
import { inspect, types } from "node:util";

const MOST = { text: 1_000_000, error: 100_000 };
const FORMATS: Record<string, string> = {
  "text/plain": "text",
  "text/html": "html",
  "text/markdown": "markdown",
  "image/svg+xml": "svg",
  "image/png": "png",
  "image/jpeg": "jpeg",
  "application/pdf": "pdf",
  "text/latex": "latex",
  "application/json": "json",
  "application/javascript": "javascript",
};

const shortened = (text: string, most: number) => (text.length > most ? `${text.slice(0, most)}…` : text);

function jsonOf(value: unknown): unknown {
  try {
    if (!Array.isArray(value) && Object.getPrototypeOf(value) !== Object.prototype) return undefined;
    const text = JSON.stringify(value);
    return text.length > MOST.text ? undefined : JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** With `raw`, the value is an object from MIME types to contents. */
export function resultOf(value: unknown, main: boolean, raw = false) {
  const named = ([kind, content]: [string, unknown]) => [
    FORMATS[kind] ?? kind,
    types.isUint8Array(content) ? Buffer.from(content).toString("base64") : content,
  ];
  if (raw) return { type: "result", main, formats: Object.fromEntries(Object.entries(value as object).map(named)) };
  const text = shortened(typeof value === "string" ? value : inspect(value), MOST.text);
  return { type: "result", main, formats: { text, json: jsonOf(value) } };
}

export function errorOf(thrown: unknown) {
  const {
    name,
    message,
    stack = "",
  } = types.isNativeError(thrown) || thrown instanceof Error ? thrown : plainError(thrown);
  const lines = `${stack}`.split("\n");
  // What lies below the cell is the kernel's.
  const last = lines.findLastIndex((line) => !/^\s+at /.test(line) || line.includes("<cell "));
  const traceback = shortened(lines.slice(0, last + 1).join("\n"), MOST.error);
  return { type: "error", name: `${name}`.slice(0, 200), value: shortened(`${message}`, MOST.error), traceback };
}

function plainError(thrown: unknown) {
  const message = typeof thrown === "string" ? thrown : inspect(thrown);
  return { name: "Error", message, stack: `Uncaught ${message}` };
}
