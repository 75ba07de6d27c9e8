// Runs the part that it is given, in a process of its own, so that none inherits another's heap, settings or failure.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { attempt } from "../scripts/lib/process.mjs";
import { keep } from "./compare.mjs";
import { setStage } from "./stage.mjs";

export const RUNNER = fileURLToPath(import.meta.url);

/** Each function that a file in parts/ exports is a part. It is given the stage, and gives its targets. */
export async function loadParts() {
  const files = readdirSync(new URL("parts", import.meta.url));
  return Object.assign(
    {},
    ...(await Promise.all(files.map((name) => import(new URL(`parts/${name}`, import.meta.url).href)))),
  );
}

if (process.argv[1] === RUNNER) {
  await attempt(async () => {
    const [part, stage] = [(await loadParts())[process.argv[2]], await setStage()];
    process.env.COFFERDAM_HOME = join(stage.directory, "state");
    try {
      for (const target of await part(stage)) keep({ target });
    } finally {
      stage.close();
    }
  });
  process.exit();
}
