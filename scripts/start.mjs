// `npm start`: sets up, builds and runs the example. Arguments go to `cofferdam run`.
import { attempt, run } from "./lib/process.mjs";
import { build, install } from "./lib/setup.mjs";
import { TO_RUN } from "./lib/system.mjs";

await attempt(async () => {
  await install(TO_RUN);
  build();
  run([process.execPath, "examples/fix-a-bug/run.mjs", ...process.argv.slice(2)]);
});
