import { hash } from "node:crypto";
import type { Hold } from "./types.ts";

/** What a person is asked about. */
export type Asked = Pick<Hold, "actions" | "target" | "shown" | "reason">;

export const textOf = ({ actions, shown, reason }: Asked) => JSON.stringify({ actions, shown, reason });

/** An approval is bound to it. */
export const digestOf = (asked: Asked) => hash("sha256", textOf(asked));

/** A call or a push leads, and its request follows, so that nobody takes the two for a plain request. */
export function together(inner: Asked, outer: Asked): Asked {
  return {
    actions: [...inner.actions, ...outer.actions],
    target: inner.target,
    shown: { ...inner.shown, ...outer.shown },
    reason: inner.reason === outer.reason ? inner.reason : `${inner.reason}; and for its request, ${outer.reason}`,
  };
}
