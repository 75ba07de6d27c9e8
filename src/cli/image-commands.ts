import { resolve } from "node:path";
import { finished } from "node:stream/promises";
import { loadPolicy } from "../policy/load.ts";
import type { PolicyFlags } from "../policy/types.ts";
import { buildImage } from "../sandbox/build-image.ts";
import { filterTerminal } from "../sandbox/programs/terminal-filter.ts";
import { type ListedImage, listImages, pruneImages, removeImage } from "../state/images/collect.ts";
import { importImages } from "../state/images/import.ts";
import { megabytes, pullImage } from "../state/images/pull.ts";
import { asGiven } from "./arguments.ts";
import { complain, printLines, table, toJson } from "./output.ts";
import { formatReceipt } from "./receipt.ts";

interface Flags {
  json?: boolean;
}

const shortId = (id: string) => id.replace("sha256:", "").slice(0, 12);
const label = ({ id, names }: ListedImage) => [shortId(id), ...names].join(" ");
const report = ({ json }: Flags, value: unknown, lines: string[]) => printLines(json ? [toJson(value)] : lines);

async function describe(ids: string[]): Promise<ListedImage[]> {
  return (await listImages()).filter(({ id }) => ids.includes(id));
}

export async function pull(reference: string, flags: Flags): Promise<void> {
  const images = await describe([(await pullImage(reference, { progress: complain })).id]);
  await report(flags, images[0], images.map(label));
}

export async function importFrom(path: string, name: string | undefined, flags: Flags & { select?: string }) {
  const added = await importImages(resolve(path), { name, select: flags.select, progress: complain });
  const images = await describe(added.map(({ id }) => id));
  await report(flags, images, images.map(label));
}

export async function build(
  words: string[],
  flags: Flags & PolicyFlags & { from?: string; tag: string; policy?: string },
) {
  const policy = await loadPolicy({ file: flags.policy, flags: { ...flags, image: flags.from } });
  const filter = process.stderr.isTTY ? filterTerminal().on("data", (data) => process.stderr.write(data)) : undefined;
  const options = { name: flags.tag, command: asGiven(words), output: filter ?? process.stderr, onProgress: complain };
  const { id, receipt } = await buildImage(policy, options).finally(() => filter && finished(filter.end()));
  if (!flags.json) process.stderr.write(`${formatReceipt(receipt, { applies: false })}\n`);
  if (id === undefined) {
    complain(`the build ended with code ${receipt.exitCode}, so no image was saved`);
    return receipt.exitCode;
  }
  const images = await describe([id]);
  await report(flags, { ...images[0], receipt }, images.map(label));
  return 0;
}

export async function list(flags: Flags): Promise<void> {
  const images = await listImages();
  const rows = images.flatMap(({ id, names, size, added, inUse }) =>
    (names.length > 0 ? names : ["-"]).map((name) => [name, shortId(id), megabytes(size), added, inUse ? "yes" : ""]),
  );
  await report(flags, images, table([["NAME", "ID", "SIZE", "ADDED", "IN USE"], ...rows]));
}

export async function remove(references: string[], flags: Flags): Promise<void> {
  const outcomes = [];
  for (const reference of references) outcomes.push(await removeImage(reference));
  const lines = outcomes.map(({ id, names, removed }) => {
    if (removed) return `removed ${shortId(id)}`;
    if (names.length > 0) return `removed the name; ${shortId(id)} stays as ${names.join(", ")}`;
    return `removed the name; ${shortId(id)} stays while a run or a snapshot uses it, and prune takes it afterwards`;
  });
  await report(flags, outcomes, lines);
}

export async function prune(flags: Flags & { all?: boolean }): Promise<void> {
  const removed = await pruneImages(flags);
  const lines = removed.map((image) => `removed ${label(image)}`);
  await report(flags, removed, lines.length > 0 ? lines : ["no image to remove"]);
}
