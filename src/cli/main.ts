import { CofferdamError, nameFullDisk } from "../errors.ts";
import { stateDirectory } from "../paths.ts";
import { complain } from "./output.ts";
import { program } from "./program.ts";

const OUR_FAILURE = 125;

// A reader that has gone, as in `cofferdam log last | head`, is no failure.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

function report(thrown: unknown): void {
  const error = nameFullDisk(thrown, stateDirectory());
  complain(error instanceof CofferdamError ? error.message : `unexpected failure: ${(error as Error)?.stack ?? error}`);
  process.exitCode = OUR_FAILURE;
}

// Node's own exit code, 1, would pass for the workload's.
process.on("uncaughtException", (error) => {
  report(error);
  process.exit();
});
// Nothing is left to do by then, and Node's orderly teardown of its heap takes milliseconds.
process.once("beforeExit", () => process.once("exit", () => process.exit()));
program(process.argv[2]).parseAsync().catch(report);
