/** Which of MCP's methods pass, from revision 2024-11-05 to 2026-07-28. Any other is decided like a tool. */
import type { Message } from "./message.ts";

/** Rules know a method by this and its name, which no tool may take. */
export const METHOD_PREFIX = "method:";

/** These set up, list, or follow a call that was decided. */
const ROUTINE = new Set([
  ...["initialize", "server/discover", "ping", "logging/setLevel", "resources/unsubscribe"],
  ...["tools/list", "resources/list", "resources/templates/list", "prompts/list", "skills/list", "events/list"],
  ...["tasks/get", "tasks/result", "tasks/list", "tasks/cancel"],
]);

const CLIENT_NOTIFICATIONS = new Set(
  ["initialized", "cancelled", "progress", "roots/list_changed", "tasks/status"].map((name) => `notifications/${name}`),
);

export function isRoutine({ method = "", params }: Message): boolean {
  if (method !== "subscriptions/listen") return ROUTINE.has(method);
  // A flag asks to hear that a list changed. Anything more names resources.
  return Object.values(Object(params.notifications)).every((value) => typeof value === "boolean");
}

/** Of what a server may ask its client. */
export const isRoutineForClient = (method: string) =>
  method === "roots/list" || method === "ping" || (method.startsWith("tasks/") && ROUTINE.has(method));

/** A receiver may run a request that lacks its id, and merely not answer it. */
export const isNotificationOf = (sender: "client" | "server", method: string) =>
  sender === "client" ? CLIENT_NOTIFICATIONS.has(method) : method.startsWith("notifications/");
