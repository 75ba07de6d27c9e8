import type { Command } from "commander";
import { withPolicyFlags } from "./policy-flags.ts";
import { handler, JSON_FLAG, RUN } from "./shared.ts";

export function addContainment(root: Command): void {
  root
    .command("kill")
    .description("cut off, freeze and end live runs, and revoke their credentials; logs and unapplied work are kept")
    .argument("[run]", RUN)
    .option("--agent <name>", "every run of this agent")
    .option("--tenant <name>", "every run of this tenant")
    .option("--all", "every run")
    .option("--reason <text>", "why, for the log")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../kill.ts")).kill, false));

  const drill = root.command("drill").description("rehearse the kill switch under a policy, with stand-in services");
  // It touches no real run, and so reclaims none.
  withPolicyFlags(drill)
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../drill.ts")).drill, false));
  root
    .command("drill-crew", { hidden: true })
    .action(handler(async () => (await import("../../assessment/drill/crew.ts")).serveDrill, false));
}
