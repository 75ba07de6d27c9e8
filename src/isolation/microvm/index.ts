import type { Backend } from "../backend.ts";

export const microvm = undefined as unknown as Backend;
