/** The command line's grammar. Each command's module is loaded only when it runs. */
import { Command } from "commander";
import manifest from "../../package.json" with { type: "json" };
import { addApprovals } from "./grammar/approvals.ts";
import { addAudit } from "./grammar/audit.ts";
import { addContainment } from "./grammar/containment.ts";
import { addImage } from "./grammar/image.ts";
import { addKubernetes } from "./grammar/kubernetes.ts";
import { addLog, TRACE_FLAG, TRIGGER_FLAG } from "./grammar/log.ts";
import { addMcp } from "./grammar/mcp.ts";
import { addPolicy } from "./grammar/policy.ts";
import { withPolicyFlags } from "./grammar/policy-flags.ts";
import { addRadius } from "./grammar/radius.ts";
import { addServe } from "./grammar/serve.ts";
import { addServer } from "./grammar/server.ts";
import { append, handler, JSON_FLAG, RUN } from "./grammar/shared.ts";
import { addSnapshot } from "./grammar/snapshot.ts";
import { addUi } from "./grammar/ui.ts";
import { addVerify } from "./grammar/verify.ts";
import { complain } from "./output.ts";

const USAGE_ERROR = 125;

function addRun(root: Command): void {
  const run = root
    .command("run")
    .description("run a command inside all four layers")
    .usage("[options] -- COMMAND [ARG...]")
    .argument("<command...>")
    .passThroughOptions();
  withPolicyFlags(run)
    .option("--continue <run>", "take over an ended run's unapplied work")
    .option("--from <snapshot>", "start from a snapshot")
    .option("--files-only", "with --from: leave out its memory and running processes")
    .option(...TRIGGER_FLAG)
    .option(...TRACE_FLAG)
    .option("--apply", "apply the changes if the command succeeds")
    .option("--json", "print the receipt as JSON, on stderr")
    // Creating a sandbox reclaims by itself.
    .action(handler(async () => (await import("./run.ts")).run, false));
}

function addWork(root: Command): void {
  const command = (name: string, description: string) =>
    root
      .command(name)
      .description(description)
      .argument("<run>", RUN)
      .option(...JSON_FLAG);
  command("diff", "show a run's unapplied changes, as a patch")
    .argument("[paths...]")
    .option("--stat", "list the files only")
    .action(handler(async () => (await import("./diff.ts")).diff));
  command("apply", "write a run's changes to the workspace")
    .argument("[paths...]")
    .option("--keep-both", "on a conflict, write the sandbox's version beside the host's")
    .action(handler(async () => (await import("./apply.ts")).apply));
  command("discard", "delete a run's unapplied changes").action(
    handler(async () => (await import("./discard.ts")).discard),
  );
}

function addLive(root: Command): void {
  root
    .command("ps")
    .description("list the live runs")
    .option("--all", "list ended runs too")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("./ps.ts")).ps));
  root
    .command("exec")
    .description("run another command in a live run")
    .usage("[options] RUN -- COMMAND [ARG...]")
    .option("--parent <seq>", "the event that led to this")
    .option(...TRIGGER_FLAG)
    .option(...TRACE_FLAG)
    .argument("<run>", RUN)
    .argument("<command...>")
    .passThroughOptions()
    .action(handler(async () => (await import("./exec.ts")).exec));
  root
    .command("allow")
    .description("add an egress rule to a live run")
    .argument("<run>", RUN)
    .argument("<rule>", "as for run --allow")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("./allow.ts")).allow));
}

function addSetUp(root: Command): void {
  root
    .command("init")
    .description("write a policy for this project")
    .option("--job <kind>", "code, data or evaluation")
    .option("--author <who>", "who wrote the code: me, model or others")
    .option("--unvetted", "it installs packages that nobody has vetted")
    .option("--no-unvetted", "it does not")
    .option("--preset <name>", "claude-code, codex or gemini")
    .option("--allow <rule>", "a host to allow; repeatable", append)
    .option("--workspace <dir>", "where to write it")
    .option("--force", "replace an existing file")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("./init.ts")).init));
  root
    .command("trust")
    .description("let a policy that lies in a workspace be used")
    .argument("[file]")
    .option("--workspace <dir>", "where to look for it")
    .option("--remove", "withdraw the trust")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("./trust.ts")).trust));
  root
    .command("revoke")
    .description("cut off an agent's live and future runs")
    .option("--agent <name>", "the agent; without it, list those that are revoked")
    .option("--tenant <name>", "only this tenant's agent of that name")
    .option("--undo", "let it run again")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("./revoke.ts")).revoke));
  root
    .command("identity")
    .description("print or rotate the keys that sign runs' identities")
    .argument("<action>", "jwks or rotate")
    .option("--drop-old", "with rotate: stop publishing the earlier keys at once")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("./identity.ts")).identity));
  root
    .command("doctor")
    .description("try each tier, and say how to fix what is missing")
    .argument("[tiers...]", "only these")
    .option("--kubernetes <file>", "try them on the cluster of these settings; default: $COFFERDAM_KUBERNETES")
    .option("--tenant <name>", "try them as this tenant")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("./doctor.ts")).doctor));
}

/** With `first`, the first word of the command line, a run is spared the grammar of all the other commands. */
export function program(first?: string): Command {
  const root = new Command("cofferdam")
    .description(manifest.description)
    .version(manifest.version)
    .enablePositionalOptions()
    .configureOutput({ outputError: (text) => complain(text.replace(/^error: /, "").trimEnd()) })
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : USAGE_ERROR));
  const using = [addRun, addWork, addLive, addApprovals, addContainment, addLog, addUi, addSnapshot, addImage, addMcp];
  const preparing = [addSetUp, addPolicy, addRadius, addAudit, addVerify, addServe, addKubernetes];
  for (const add of [...(first === "run" ? [addRun] : [...using, ...preparing]), addServer]) add(root);
  return root;
}
