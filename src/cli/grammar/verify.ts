import type { Command } from "commander";

export function addVerify(_root: Command): void {}
