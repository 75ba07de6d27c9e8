import "./namespaces.ts";
import { format, inspect as inspectValue } from "node-inspect-extracted";
import { call } from "./bridge.ts";

// QuickJS leaves the name and the message out of a stack, where Node's formatting expects them.
Error.prepareStackTrace = (error, sites) => {
  const places = sites.filter((site) => site.getFileName() && !site.getFileName()?.startsWith("cofferdam:"));
  const lines = places.map(
    (site) =>
      `\n    at ${site.getFunctionName() || "<anonymous>"} (${site.getFileName()}:${site.getLineNumber()}:${site.getColumnNumber()})`,
  );
  return `${error}${lines.join("")}`;
};

// A program cannot see a promise's state, and the formatting would call every one pending.
Object.defineProperty(Promise.prototype, inspectValue.custom, { value: () => "Promise {}" });

export const util = { format, inspect: inspectValue };

const toOutput = (...values: unknown[]) => call("write", 1, `${format(...values)}\n`);
const toErrors = (...values: unknown[]) => call("write", 2, `${format(...values)}\n`);
const began = new Map<string, number>();

export const console = {
  ...{ log: toOutput, info: toOutput, debug: toOutput, table: toOutput },
  ...{ error: toErrors, warn: toErrors, trace: toErrors },
  dir: (value: unknown, options?: object) => toOutput(inspectValue(value, options)),
  assert: (holds: unknown, ...values: unknown[]) => void (holds || toErrors("Assertion failed", ...values)),
  time: (label = "default") => void began.set(label, performance.now()),
  timeEnd: (label = "default") => toOutput(`${label}: ${performance.now() - (began.get(label) ?? 0)}ms`),
};
