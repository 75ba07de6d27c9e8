import type { Command } from "commander";

export function addMcp(_root: Command): void {}
