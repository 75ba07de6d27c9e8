import { type Command, Option } from "commander";
import { PROFILE_NAMES } from "../../policy/profiles.ts";
import { append, handler, JSON_FLAG } from "./shared.ts";

export function addAudit(root: Command): void {
  const choice = (flags: string, description: string, choices: string[]) =>
    new Option(flags, description).choices(choices);
  root
    .command("audit")
    .description("find the open doors in container, Kubernetes and sandbox configuration")
    .argument("[paths...]", "files, directories, or - for standard input")
    .addOption(choice("--live [source]", "read what is running", ["docker", "kubernetes"]))
    .option("--namespace <name>", "with --live: only this namespace of the cluster")
    .addOption(choice("--pss <level>", "check a Pod Security Standard, and nothing else", ["baseline", "restricted"]))
    .addOption(choice("--profile <name>", "report tiers below this profile's floor", PROFILE_NAMES).conflicts("pss"))
    .addOption(
      choice("--fail-on <severity>", "exit with 1 from this severity up", [
        "low",
        "medium",
        "high",
        "critical",
      ]).default("high"),
    )
    .option("--exclude <pattern>", "leave out what matches, as .gitignore would; repeatable", append)
    .option("--no-suppressions", "ignore the files' own cofferdam-ignore comments")
    .option(...JSON_FLAG)
    .addOption(new Option("--sarif", "print SARIF 2.1.0").conflicts("json"))
    // It leaves the state directory alone.
    .action(handler(async () => (await import("../audit.ts")).auditCommand, false));
}
