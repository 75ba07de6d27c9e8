/** What a client does to a live sandbox, one request at a time. */
import type { ToolCall } from "../../authorization/tool-call.ts";
import type { Step } from "../../evidence/cause.ts";
import type { ExecOptions } from "../../sandbox/types.ts";
import { enter, type Handlers, requireUnended, shownReceipt } from "./call.ts";

const MOST_OUTPUT = 16 << 20;

export const running: Handlers<"exec" | "allow" | "authorize" | "step" | "pause" | "resume" | "close"> = {
  async exec(call) {
    const { argv, ...options } = call.input;
    const { box } = await enter(call);
    return box.exec(argv, { ...(options as ExecOptions), maxOutput: MOST_OUTPUT, signal: call.caller.signal });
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
