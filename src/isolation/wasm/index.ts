import type { Backend } from "../backend.ts";

export const wasm = undefined as unknown as Backend;
