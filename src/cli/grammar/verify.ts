import type { Command } from "commander";
import { withPolicyFlags } from "./policy-flags.ts";
import { handler, JSON_FLAG } from "./shared.ts";

export function addVerify(root: Command): void {
  const verify = root
    .command("verify")
    .description("look for open doors from inside a sandbox: a policy's, or any that a command can run sh in")
    .usage("[options] [-- WRAPPER [ARG...]]")
    .argument("[wrapper...]", "such as: docker run --rm -i IMAGE")
    .passThroughOptions();
  withPolicyFlags(verify)
    .option("--deadline <duration>", "how long the probe may take", "2m")
    .option(...JSON_FLAG)
    // Creating a sandbox reclaims by itself, and a wrapper needs no state directory.
    .action(handler(async () => (await import("../verify.ts")).verify, false));
}
