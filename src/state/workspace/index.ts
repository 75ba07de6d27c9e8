export { ConflictError } from "./errors.ts";
export { describeLeftOut } from "./left-out.ts";
export { prepareMount } from "./mount.ts";
export type * from "./types.ts";
export { recoverApply, Workspace } from "./workspace.ts";
