import { type Command, Option } from "commander";
import { append, handler, JSON_FLAG, RUN } from "./shared.ts";

export const TRIGGER_FLAG = ["--trigger <text>", "the message or document that led to this, for the log"] as const;
export const TRACE_FLAG = ["--traceparent <value>", "the W3C trace to join (default: $TRACEPARENT)"] as const;

const FILTERS = ["type", "decision", "target"];

export function addLog(root: Command): void {
  const mode = (flags: string, description: string, ...others: string[]) =>
    new Option(flags, description).conflicts(others);
  const log = root
    .command("log")
    .description("draw a run's events as a tree")
    .argument("<run>", RUN)
    .option("--type <types>", "only events of these types, and what led to them", append)
    .option("--decision <decisions>", "only allow, deny or ask", append)
    .option("--target <text>", "only those whose target, path or command holds this; repeatable", append)
    .option("--all", "fold nothing in a long log")
    .addOption(mode("-f, --follow", "print events as they happen, until the run ends", "against"))
    .addOption(mode("--against <run>", "show what is new compared with a good run; exit 1 if any").argParser(append))
    .addOption(mode("--explain <seq>", "show one event, its chain and what followed", "follow", "against", ...FILTERS))
    .addOption(
      mode(
        "--suggest",
        "print the smallest policy addition that would have allowed what was refused",
        ...["follow", "against", "explain", ...FILTERS],
      ),
    )
    .option("--json", "print JSON Lines")
    .action(handler(async () => (await import("../log.ts")).log));
  log
    .command("verify")
    .description("check that a run's log is as it was written")
    .argument("<run>", RUN)
    .option("--anchor <hash>", "an event's hash from a copy kept elsewhere, which the log must hold")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../log-verify.ts")).verify));
  log
    .command("export")
    .description("send a run's events: by default, those that its policy's collectors have not had")
    .argument("<run>", RUN)
    .addOption(mode("--policy <file>", "send to the collectors under this file's log key", "otlp", "webhook"))
    .option("--otlp <url>", "send to this OTLP/HTTP collector")
    .option("--header <name=source>", "with --otlp: a header, from env:NAME or file:PATH; repeatable", append)
    .option("--webhook <url>", "send to this address")
    .option("--secret <source>", "with --webhook: the signing secret, as env:NAME or file:PATH")
    .option("--again", "send what was delivered before, too")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../log-export.ts")).exportLog));
  log
    .command("prune")
    .description("delete old logs, or those of the runs named")
    .argument("[runs...]", "deleted even if they were contained")
    .option("--older-than <duration>", "such as 90d; keeps unapplied work and the evidence of contained runs")
    .option("--dry-run", "only say what would be deleted")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../log-prune.ts")).prune));
}
