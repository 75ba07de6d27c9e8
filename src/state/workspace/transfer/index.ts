/** Carries a workspace to a sandbox that cannot mount it, and its changes back into the ordinary layer. */
export { Mirror } from "./mirror.ts";
export { serveRefresh } from "./refresh.ts";
export { sendFiles, sendTree } from "./send.ts";
