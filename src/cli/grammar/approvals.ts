import type { Command } from "commander";

export function addApprovals(_root: Command): void {}
