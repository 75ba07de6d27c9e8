import type { Command } from "commander";
import { append, handler, JSON_FLAG } from "./shared.ts";

const work = () => import("../image-commands.ts");

export function addImage(root: Command): void {
  const image = root.command("image").description("manage the images that --image runs");
  const command = (name: string, description: string) =>
    image
      .command(name)
      .description(description)
      .option(...JSON_FLAG);
  command("pull", "fetch an image from its registry, or bring it up to date")
    .argument("<ref>", "such as debian:12 or HOST/PATH:TAG")
    .action(handler(async () => (await work()).pull));
  command("import", "add an OCI layout, or an archive from docker save")
    .argument("<path>", "a directory, or a tar archive that may be compressed")
    .argument("[name]", "what to call it (default: the names that it carries)")
    .option("--select <name>", "of several images, the one with this name or tag")
    .action(handler(async () => (await work()).importFrom));
  command("build", "run a command as an image's root, and save the result as a new image")
    .usage("--from REF --tag NAME [options] -- COMMAND [ARG...]")
    .argument("<command...>")
    .passThroughOptions()
    .option("--from <ref>", "the image to start from (default: the policy's)")
    .requiredOption("--tag <name>", "what to call the result")
    .option("--policy <file>", "the policy (default: a trusted cofferdam.yaml in the workspace)")
    .option("--profile <name>", "as for run")
    .option("--isolation <tier>", "as for run")
    .option("--allow <rule>", "as for run; repeatable", append)
    .option("--workspace <dir>", "where the command starts; changes there are dropped (default: the current one)")
    .option("--mount <path[:target]>", "as for run; repeatable", append)
    .option("--env <name[=value]>", "set a variable for the build alone; repeatable", append)
    .option("--memory <size>", "as for run")
    .option("--disk <size>", "as for run")
    .option("--timeout <duration>", "as for run")
    .action(handler(async () => (await work()).build, false));
  command("list", "list the stored images").action(handler(async () => (await work()).list));
  command("remove", "take a name away; an image goes with its last one")
    .argument("<refs...>", "names or ids")
    .action(handler(async () => (await work()).remove));
  command("prune", "remove images that have no name, and what interrupted pulls left")
    .option("--all", "named ones too; never one that a live run or a snapshot uses")
    .action(handler(async () => (await work()).prune));
}
