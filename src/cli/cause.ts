import { type Cause, parseTraceparent } from "../evidence/cause.ts";
import { complain } from "./output.ts";

export interface CauseFlags {
  trigger?: string;
  traceparent?: string;
  parent?: string;
}

/** A flag that is not valid is refused later. A variable that is not is passed over, as the W3C's rules ask. */
export function causeFromFlags({ trigger, traceparent, parent }: CauseFlags): Cause {
  const inherited = (traceparent === undefined && process.env.TRACEPARENT) || undefined;
  const isValid = parseTraceparent(inherited) !== undefined;
  if (inherited && !isValid) complain("$TRACEPARENT is not valid, so no trace is joined");
  // Zero is no event, and unlike NaN it survives JSON.
  const seq = parent === undefined ? undefined : Number(parent) || 0;
  return { trigger, traceparent: isValid ? inherited : traceparent, parent: seq };
}
