import type { Command } from "commander";

export function addPolicy(_root: Command): void {}
