import type { Command } from "commander";
import type { Handler } from "./program.ts";

export function register(_root: Command, _handler: Handler): void {}
