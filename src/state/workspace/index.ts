export { recoverApplies } from "./apply/recovery.ts";
export { ConflictError } from "./errors.ts";
export { removeTree } from "./helper.ts";
export { describeLeftOut } from "./review/left-out.ts";
export { prepareMount } from "./start/mount.ts";
export type * from "./types.ts";
export { Workspace } from "./workspace.ts";
