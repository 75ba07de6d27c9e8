import type { Command } from "commander";

export function addRadius(_root: Command): void {}
