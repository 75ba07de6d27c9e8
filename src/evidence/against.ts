/** What a run did that a known-good one did not. Names that differ from one run to the next are taken out first. */
import type { RunEvent } from "./events.ts";

/** They say what became of an action, or what the operator did, and are no action themselves. */
const NO_ACTION = /^(?:run\.start|run\.end|task|kill|exit|pause|resume|snapshot)$/;
/** Their target is a host, and a new host is never noise. */
const TO_HOSTS = /^(?:dns|egress)$/;

/** Compilers, mktemp, Python and Node each have their own way to name a temporary file. */
function temporary(name: string): string {
  const [, stem = "", extension = ""] = /^(.*?)((?:\.[a-z]{1,5}\d?){0,2})$/s.exec(name.slice(0, 255)) ?? [];
  const plain = stem
    .replace(/^(cc|tmp\.?|sh-thd\.|pip-[a-z-]+-)\w{6,10}$/, "$1*")
    .replace(/(?<=[-_.])[a-zA-Z\d]{6,12}$/, "*")
    .replace(/(?=[a-z]*[A-Z\d])[a-zA-Z\d]{6,}|\d+/g, "*");
  return plain + extension;
}

const NOISE: [RegExp, string][] = [
  [/\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b/gi, "<id>"],
  [/\b\d{4}-\d\d-\d\d[T_ ]\d\d[:_-]\d\d[\d:_.-]{0,13}Z?/g, "<time>"],
  [/(?<![a-z\d])(?=[a-f]{0,63}\d)[\da-f]{7,64}(?![a-z\d])/gi, "<id>"],
  [/(?<=\b[a-z]{2,10}_)(?=[a-zA-Z]{0,39}\d)[a-zA-Z\d]{14,40}\b/g, "<id>"],
  [/(?<=\/)\d+(?=[/\s"']|$)/g, "<n>"],
  [/(?<=\b(?:kill(?: -\w{1,9})?|wait|ps -p|pid[= ]) ?)\b\d+\b/g, "<pid>"],
  [/(?<=\.)\d+(?=\.(?:tmp|lock|pid)\b)|(?<=\.(?:tmp|lock|pid)[.-])\d+/g, "<pid>"],
];

export function withoutNoise(text: string, workspace?: string): string {
  const placed = workspace ? text.replaceAll(workspace, "$WORKSPACE") : text;
  const named = placed.replace(/(?<=(?:\/tmp|\/dev\/shm)\/)[\w.-]{1,255}/g, temporary);
  return NOISE.reduce((result, [pattern, label]) => result.replace(pattern, label), named);
}

/** Undefined for an event that is no action. */
function signatureOf(event: RunEvent, workspace?: string): string | undefined {
  const { type, decision, action, target = "", method, path, to, argv, program, actions, host } = event;
  if (NO_ACTION.test(type) || (type === "policy" && action !== "allow" && action !== "mark")) return undefined;
  // How often a token is renewed depends only on how long the run took.
  if (type === "credential" && !decision && action !== "minted") return undefined;
  const clean = (value: unknown) =>
    withoutNoise(typeof value === "string" ? value : JSON.stringify(value ?? ""), workspace);
  const subject = TO_HOSTS.test(type) || type === "policy" ? target : clean(target);
  const command = Array.isArray(argv) ? argv.join(" ") : "";
  const parts = Array.isArray(actions) ? actions : [];
  const places = [host, ...parts.map((part) => part?.host)];
  return JSON.stringify([
    type,
    decision,
    action,
    event.mark,
    subject,
    method,
    places,
    ...[path, to, program, command, parts].map(clean),
  ]);
}

function* signed(events: Iterable<RunEvent>): Generator<[string, RunEvent]> {
  let workspace: string | undefined;
  for (const event of events) {
    if (event.type === "run.start" && typeof event.workspace === "string") workspace = event.workspace;
    const signature = signatureOf(event, workspace);
    if (signature) yield [signature, event];
  }
}

/** The first event of each kind that none of the baselines has, by `seq`, with how often that kind happened. */
export function whatIsNew(events: Iterable<RunEvent>, baselines: Iterable<RunEvent>[]): Map<number, number> {
  const known = new Set<string>();
  for (const baseline of baselines) for (const [signature] of signed(baseline)) known.add(signature);
  const firsts = new Map<string, number>();
  const times = new Map<number, number>();
  const refusedHosts = new Set<string | undefined>();
  for (const [signature, { seq, type, decision, target, count, routine }] of signed(events)) {
    if (type === "egress" && decision === "deny") {
      // A count has lost the request of those written out before it, and would pass for a new kind.
      if (count !== undefined && refusedHosts.has(target)) continue;
      if (count === undefined) refusedHosts.add(target);
    }
    // Anything could be among events that were too many to list.
    if (known.has(signature) && (target !== "*" || routine)) continue;
    const first = firsts.get(signature) ?? seq;
    firsts.set(signature, first);
    times.set(first, (times.get(first) ?? 0) + 1);
  }
  return times;
}
