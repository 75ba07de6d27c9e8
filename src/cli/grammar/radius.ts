import { type Command, Option } from "commander";
import { handler, JSON_FLAG, RUN } from "./shared.ts";

export function addRadius(root: Command): void {
  const starter = new Option("--started-by <who>", "who would start the policy (default: user)");
  root
    .command("radius")
    .description("say what a policy or a run could reach if a layer failed")
    .argument("[run]", RUN)
    .option("--policy <file>", "the policy (default: the one that run would use here)")
    .addOption(starter.choices(["root", "user"]))
    .option("--against <baseline>", "a policy, a run or saved --json; exit 1 if the radius has grown")
    .option("--max <n>", "exit 1 if the radius is above this")
    .option(...JSON_FLAG)
    // It only reads, and so works where no sandbox can.
    .action(handler(async () => (await import("../radius.ts")).radius, false));
}
