import type { Command } from "commander";

export function addAudit(_root: Command): void {}
