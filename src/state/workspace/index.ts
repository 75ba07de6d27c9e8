export { ConflictError } from "./errors.ts";
export { removeTree } from "./helper.ts";
export { describeLeftOut } from "./left-out.ts";
export { prepareMount } from "./mount.ts";
export { recoverApplies } from "./recovery.ts";
export type * from "./types.ts";
export { Workspace } from "./workspace.ts";
