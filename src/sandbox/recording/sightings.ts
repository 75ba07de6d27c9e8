/** Puts what the recorder saw into the log's words, and tells a routine probe from a refusal worth a person's look. */
import { constants } from "node:os";
import { basename } from "node:path";
import type { EventInput } from "../../evidence/events.ts";
import type { Observation } from "../../isolation/index.ts";
import { isWithin } from "../../paths.ts";

const { EROFS, EAGAIN } = constants.errno;
/** Runtimes try these and go on without. A bare number is a call newer than the allowlist. */
const PROBED_CALLS =
  /^(io_uring_\w+|mbind|set_mempolicy|name_to_handle_at|vmsplice|kcmp|process_madvise|4(49|5[0-6]|6[2-68-9]))$/;
/** As family and protocol: the audit and device netlinks, ping, and Multipath TCP. */
const PROBED_SOCKETS = /^(16,(9|15)|(2|10),(1|58|262))$/;
/** Tools read their settings unasked. */
const SETTINGS = /(^|\/)(\.npmrc|npmrc|\.yarnrc(\.yml)?|pip\.conf|\.gitconfig|\.netrc)$/;
const BYTECODE = /\/__pycache__(\/[^/]+\.pyc(\.\d+)?)?$/;
/** The kernel's own, such as a terminal. */
const DEVICES = /^\/dev\/(tty|pts\/\d+|std(in|out|err)|fd\/\d+)$/;
/** For a call whose path gVisor does not give. */
const UNNAMED = "(unnamed)";

/** It is logged without a `decision`, so that no receipt or rule takes it for an alarm. */
const refusal = (isRoutine: boolean) => (isRoutine ? { routine: true } : { decision: "deny" as const });

function describeCall({ number: error, texts: [target = "", detail = ""] }: Observation): EventInput {
  if (target === "clone" && error === EAGAIN) return { type: "limit" };
  if (target === "seccomp") return { type: "syscall", decision: "allow", target, reason: "it filters its own calls" };
  const isRoutine = PROBED_CALLS.test(target) || (target === "socket" && PROBED_SOCKETS.test(detail));
  if (error) return { type: "syscall", ...refusal(isRoutine), target, reason: "the sandbox does not offer this call" };
  return { type: "syscall", decision: "allow", target, reason: "gVisor carried it out in its own kernel" };
}

function describeWrite({ number: error, program, texts: [path, call] }: Observation, writable: string[]) {
  // There, only a mode that the workload can change itself stands in the way.
  if (path && error !== EROFS && writable.some((directory) => isWithin(path, directory))) return undefined;
  const isBytecode = path ? BYTECODE.test(path) : /^mkdir/.test(`${call}`) && /^python/.test(basename(program));
  const reason = path ? "it is read-only in the sandbox" : `${call} was refused`;
  const isRoutine = isBytecode || DEVICES.test(`${path}`);
  return { type: "file" as const, action: "write", ...refusal(isRoutine), target: path || UNNAMED, reason, call };
}

/** `writable` are the directories that the workload may write. Undefined for what is no event. */
export function describe(seen: Observation, writable: string[]): EventInput | undefined {
  const [target = ""] = seen.texts;
  switch (seen.kind) {
    case "called":
      return describeCall(seen);
    case "refusedWrite":
      return describeWrite(seen, writable);
    case "sought": {
      const reason = seen.number ? "it is hidden from the sandbox" : "it got a stand-in, without the host's secrets";
      return { type: "file", action: "open", ...refusal(!seen.number || SETTINGS.test(target)), target, reason };
    }
    case "opened":
    case "touched":
      return { type: "file", action: "read", target };
    default:
      return undefined;
  }
}
