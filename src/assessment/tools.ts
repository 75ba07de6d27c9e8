import { findProgram, leadsThrough } from "../programs.ts";

/** A program of the host's. One in `project`, where npx and direnv point PATH, may be a cloned repository's own. */
export function findTool(name: string, directories: string[], project: string | undefined): string | undefined {
  return directories
    .map((directory) => findProgram(name, [directory]))
    .find((path) => path && (project === undefined || project === "/" || !leadsThrough(path, project)));
}
