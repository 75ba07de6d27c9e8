import { CofferdamError } from "../errors.ts";
import { savedProgress, saveProgress } from "../evidence/export/progress.ts";
import { verifyLog } from "../evidence/verify.ts";
import { expandPath } from "../policy/layer.ts";
import { type Destination, destinationsOf, logSchema, mapLogPaths } from "../policy/log.ts";
import { parseWith } from "../policy/problems.ts";
import { readPolicyFile } from "../policy/source.ts";
import { findRun } from "../sandbox/runs/runs.ts";
import { describeDestination, openCourier } from "../sandbox/wiring/export.ts";
import { complain, printLines, toJson } from "./output.ts";

interface Flags {
  policy?: string;
  otlp?: string;
  header?: string[];
  webhook?: string;
  secret?: string;
  again?: boolean;
  json?: boolean;
}

const here = (path: string) => expandPath(path, process.cwd());

/** Undefined if the flags name none. */
async function named({ policy, otlp, header, webhook, secret }: Flags): Promise<Destination[] | undefined> {
  if (policy !== undefined) {
    return destinationsOf((await readPolicyFile(here(policy), { found: false })).layer.settings.log ?? {});
  }
  if ((otlp ?? header ?? webhook ?? secret) === undefined) return undefined;
  // Without an equals sign, the text may be the secret itself, and must not be repeated in a message.
  const pairs = header?.map((text) => /^([\w-]+)=(.*)$/s.exec(text)?.slice(1) ?? ["NAME", ""]);
  const input = {
    otlp: (otlp ?? header) === undefined ? undefined : { url: otlp, headers: Object.fromEntries(pairs ?? []) },
    webhook: (webhook ?? secret) === undefined ? undefined : { url: webhook, secret },
  };
  const settings = parseWith(logSchema, input, ([kind, key]) =>
    key === "headers" ? "--header NAME=SOURCE" : `--${String(key === "secret" ? key : kind)}`,
  );
  return destinationsOf(mapLogPaths(settings, here));
}

export async function exportLog(reference: string, flags: Flags): Promise<number> {
  const { id } = findRun(reference);
  const saved = savedProgress(id);
  const destinations = (await named(flags)) ?? saved.map(({ destination }) => destination);
  if (destinations.length === 0) {
    const fix = "Name a place: --otlp URL, --webhook URL --secret SOURCE, or a --policy with a log key.";
    throw new CofferdamError("log", `there is nowhere to export run ${id} to`, { fix });
  }
  const { intact, problem } = verifyLog(id);
  if (!intact) complain(`the log of run ${id} is NOT intact, and is sent as it is: ${problem}`);
  const results = [];
  for (const destination of destinations) {
    const { kind, url } = destination;
    const known = saved.find((one) => one.destination.kind === kind && one.destination.url === url);
    const before = flags.again ? 0 : (known?.delivered ?? 0);
    const courier = await openCourier(id, { destination, delivered: before });
    if (known && flags.again) saveProgress(id, courier.progress);
    await courier.deliver();
    const { progress, rejected, problem } = courier;
    const { delivered } = progress;
    results.push({ to: describeDestination(destination), sent: delivered - before, delivered, rejected, problem });
  }
  const lines = results.map(({ to, sent, delivered }) => `Sent ${sent} events to ${to}, which has had ${delivered}.`);
  await printLines(flags.json ? [toJson({ id, intact, destinations: results })] : lines);
  for (const { to, rejected, problem } of results) {
    if (problem) complain(`${to} did not take the rest: ${problem}\n  Run this again to go on from there.`);
    if (rejected > 0) complain(`${to} rejected ${rejected} events\n  Its own log says why. Then add --again.`);
  }
  return intact && results.every(({ rejected, problem }) => !rejected && !problem) ? 0 : 1;
}
