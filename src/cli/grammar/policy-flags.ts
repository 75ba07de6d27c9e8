import type { Command } from "commander";
import { append } from "./shared.ts";

/** The flags that lay a policy over its file. `timeout` says what holds without `--timeout`. */
export function withPolicyFlags(command: Command, timeout = "1h, but none on a terminal"): Command {
  return command
    .option("--policy <file>", "the policy (default: a trusted cofferdam.yaml in the workspace)")
    .option("--profile <name>", "trusted, generated (default), multi-tenant or research")
    .option("--isolation <tier>", "container, gvisor, microvm or wasm; not below the profile's floor")
    .option("--image <ref>", "an OCI image as the root file system; pulled if it is absent")
    .option("--root", "be root inside the image, never on the host")
    .option("--preset <name>", "what an agent CLI needs: claude-code, codex or gemini")
    .option("--allow <rule>", "allow HOST[:PORT], tcp://HOST:PORT or registry:NAME; repeatable", append)
    .option("--publish <[host:]port>", "reach a port of the sandbox on the host's loopback; repeatable", append)
    .option("--workspace <dir>", "the directory to work on (default: the current one)")
    .option("--reveal <path>", "show a likely secret in the workspace; repeatable", append)
    .option("--outside-history", "let git read a repository above the workspace, and borrowed objects")
    .option("--mount <path[:target]>", "show a host path, read-only; repeatable", append)
    .option("--home <name>", "keep a home directory of this name for this project")
    .option("--env <name[=value]>", "set a variable, by default to the host's value; repeatable", append)
    .option("--agent <name>", "the name to list, kill and revoke the run by")
    .option("--tenant <name>", "whom the run is for")
    .option("--task <name>", "what the run is doing")
    .option("--memory <size>", "such as 512MiB (default: half of the machine's)")
    .option("--cpus <n>", "processors' worth of time (default: no limit)")
    .option("--pids <n>", "processes and threads (default: 4096)")
    .option("--disk <size>", "what it may write (default: 10GiB)")
    .option("--timeout <duration>", `such as 30s, or none (default: ${timeout})`);
}
