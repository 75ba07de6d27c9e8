export { checkLiveRule } from "./combine.ts";
export { loadPolicy, resolvePolicy } from "./load.ts";
export { PROFILES, type Profile } from "./profiles.ts";
export type * from "./types.ts";
export { formatDuration, formatSize } from "./units.ts";
