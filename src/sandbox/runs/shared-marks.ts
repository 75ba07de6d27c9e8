/**
 * Marks that runs have in common, because data passes between them with no person's review: through a kept home, or
 * through the MCP client that they all serve. Each mark is an empty file, in a directory that no sandbox sees.
 */
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { MARKS, type SharedMarks } from "../../authorization/marks.ts";
import { stateDirectory } from "../../paths.ts";
import type { Policy } from "../../policy/types.ts";
import { realOf } from "../../state/workspace/start/places.ts";
import { keptHome } from "../wiring/view.ts";
import { isAlive } from "./owner.ts";

/** No home's name starts with a dot. */
const FORMAT = ".marks-v1";

/** A home that was deleted takes its marks with it. */
function ofHome(home: string): string {
  const directory = join(dirname(home), FORMAT, basename(home));
  if (!existsSync(home)) rmSync(directory, { recursive: true, force: true });
  return directory;
}

function ofClient(client: string, tenant: string): string {
  const clients = join(stateDirectory(), "mcp", FORMAT);
  for (const name of existsSync(clients) ? readdirSync(clients) : []) {
    if (isAlive(name) === false) rmSync(join(clients, name), { recursive: true, force: true });
  }
  return join(clients, client, tenant);
}

/** It is called before the home is made. */
export function sharedMarks(policy: Policy, client: string | undefined): SharedMarks {
  const home = keptHome(policy, realOf(policy.workspace.path));
  const directories = [...(home ? [ofHome(home)] : []), ...(client ? [ofClient(client, policy.tenant)] : [])];
  return {
    read: () => MARKS.filter((mark) => directories.some((directory) => existsSync(join(directory, mark)))),
    add(mark) {
      for (const directory of directories) {
        mkdirSync(directory, { recursive: true, mode: 0o700 });
        writeFileSync(join(directory, mark), "");
      }
    },
  };
}
