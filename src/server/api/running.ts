/** What a client does to a live sandbox, one request at a time. */

import type { ToolCall } from "../../authorization/tool-call.ts";
import type { Step } from "../../evidence/cause.ts";
import { collect } from "../../sandbox/programs/exec.ts";
import type { SpawnOptions } from "../../sandbox/types.ts";
import { holdReply } from "../allowance.ts";
import { enter, type Handlers, requireUnended, shownReceipt } from "./call.ts";

const MOST_OUTPUT = 16 << 20;

export const running: Handlers<"exec" | "allow" | "authorize" | "step" | "pause" | "resume" | "close"> = {
  async exec(call) {
    const { argv, input, timeout, ...options } = call.input;
    const { box } = await enter(call);
    const { memory, signal } = call.caller;
    const stop = new AbortController();
    signal.throwIfAborted();
    signal.addEventListener("abort", () => stop.abort(signal.reason));
    function count({ length }: Buffer): void {
      try {
        holdReply(memory, length);
      } catch (error) {
        stop.abort(error);
      }
    }
    function start() {
      const child = box.spawn(argv, options as SpawnOptions);
      for (const output of [child.stdout, child.stderr]) output.on("data", count);
      return child;
    }
    const { exitCode, stdout, stderr } = await collect(start, {
      input,
      timeout,
      maxOutput: MOST_OUTPUT,
      signal: stop.signal,
    });
    return { exitCode, stdout: `${stdout}`, stderr: `${stderr}` };
  },
  allow: ({ fleet, caller, run, input }) => fleet.allow(caller, requireUnended(run).id, input.rule),
  authorize: async (call) =>
    (await enter(call)).box.authorize({ ...(call.input as ToolCall), signal: call.caller.signal }),
  step: async (call) => ({ seq: await (await enter(call)).box.step(call.input as Step) }),
  pause: async (call) => call.fleet.setStill(call.caller, (await enter(call)).hosted.id, true),
  async resume({ fleet, caller, run }) {
    const { id, state } = requireUnended(run);
    await (state === "paused" ? fleet.resume(caller, id) : fleet.setStill(caller, id, false));
  },
  async close({ fleet, caller, run }) {
    const { id } = requireUnended(run);
    const { receipt } = await fleet.end(caller, id, { discard: false });
    return { receipt: receipt && shownReceipt(receipt) };
  },
};
