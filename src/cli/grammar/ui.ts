import type { Command } from "commander";

export function addUi(_root: Command): void {}
