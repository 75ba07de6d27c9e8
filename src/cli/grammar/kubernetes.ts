import type { Command } from "commander";
import manifest from "../../../package.json" with { type: "json" };
import { handler, JSON_FLAG } from "./shared.ts";

export function addKubernetes(root: Command): void {
  root
    .command("kubernetes")
    .description("install the server on a cluster")
    .command("manifests")
    .description("print the server, its tenants' namespaces and its rights, for kubectl apply")
    .option("--config <file>", "the server's configuration; see docs/server.md")
    // A name with no registry would be pulled from a public one.
    .option("--image <reference>", "built from deploy/Dockerfile", `localhost/cofferdam:${manifest.version}`)
    .option("--namespace <name>", "the server's own", "cofferdam")
    .option("--replicas <count>", "more than one needs replicas in the configuration", "1")
    .option("--memory <size>", "each replica's memory", "2GiB")
    .option("--storage <size>", "each replica's volume, for logs and unapplied work", "100GiB")
    .option(...JSON_FLAG)
    .action(handler(async () => (await import("../kubernetes.ts")).printManifests, false));
}
