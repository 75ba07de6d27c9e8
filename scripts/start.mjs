// `npm start`: sets up, builds and runs the example. Arguments go to `cofferdam run`.
import { attempt, run } from "./lib/process.mjs";
import { build, install } from "./lib/setup.mjs";
import { TO_RUN, TO_TEST } from "./lib/system.mjs";

await attempt(async () => {
  await install(
    process.argv.some((word) => word.endsWith("microvm"))
      ? { ...TO_RUN, "qemu-system-x86": TO_TEST["qemu-system-x86"] }
      : TO_RUN,
  );
  build();
  run([process.execPath, "examples/fix-a-bug/run.mjs", ...process.argv.slice(2)]);
});
