/** Changes to a policy that a person could make. Each is scored as a policy of its own. */
import { formatShortRule } from "../../policy/authorization/index.ts";
import { formatRule } from "../../policy/egress/index.ts";
import type { Granted } from "../../policy/granted.ts";
import { shellWord } from "../../text.ts";
import { openHosts } from "./granted.ts";
import { namesHost } from "./points.ts";

/** Of each list. It keeps the time for a policy with thousands of rules linear. */
const MOST_TRIED = 40;

type Candidate = [change: string, changed: Partial<Granted>];

const without = <Item>(list: Item[], item: Item) => list.filter((other) => other !== item);
const some = <Item>(list: Item[]) => list.slice(0, MOST_TRIED);

function* forEgress(granted: Granted): Generator<Candidate> {
  const hosts = openHosts(granted).sort((a, b) => b.share - a.share);
  const registries = granted.allow.filter((rule) => "registry" in rule);
  for (const rule of [...some(hosts).map(({ rule }) => rule), ...registries]) {
    const name = formatRule(rule);
    const stays = (other: typeof rule) => formatRule(other) !== name;
    const [allow, ask] = [granted.allow.filter(stays), granted.ask.filter(stays)];
    const isAllowed = allow.length < granted.allow.length;
    if (isAllowed) yield [`remove ${shellWord(name)} from egress.allow`, { allow }];
    else yield [`remove ${shellWord(name)} from egress.ask`, { ask }];
    if (!isAllowed) continue;
    if (!namesHost(rule)) {
      const listed = { ...rule, allow: ["the packages that you list"] };
      yield [
        `list the packages that you have vetted under allow, in the rule for ${name}`,
        { allow: [...allow, listed] },
      ];
      continue;
    }
    yield [`move ${shellWord(name)} from egress.allow to egress.ask`, { allow, ask: [...granted.ask, rule] }];
    if (!("tcp" in rule) && !rule.methods) {
      yield [`allow only GET at ${name}`, { allow: [...allow, { ...rule, methods: ["GET"] }] }];
    }
  }
  if (granted.sendBudget === undefined) yield ["cap what it may send, with egress.budget.sent", { sendBudget: 1 }];
}

function* forSecrets({ credentials, secretVariables, workspace, mounts }: Granted): Generator<Candidate> {
  for (const credential of some(credentials)) {
    const others = without(credentials, credential);
    yield [`remove the credential ${credential.name}`, { credentials: others }];
    if (credential.kind !== "static") continue;
    const minted = { ...credential, kind: "oauth" as const };
    yield [`mint ${credential.name} for each run, narrow and short-lived`, { credentials: [...others, minted] }];
  }
  for (const name of some(secretVariables)) {
    yield [
      `take ${name} out of env; a credential would keep it outside`,
      { secretVariables: without(secretVariables, name) },
    ];
  }
  for (const path of some(workspace.reveal)) {
    yield [`stop revealing ${path}`, { workspace: { ...workspace, reveal: without(workspace.reveal, path) } }];
  }
  for (const mount of some(mounts)) yield [`remove the mount ${mount.path}`, { mounts: without(mounts, mount) }];
}

export function* candidates(granted: Granted): Generator<Candidate> {
  const { isolation, unasked, publish } = granted;
  if (isolation === "container") yield ["use isolation: gvisor", { isolation: "gvisor" }];
  if (isolation === "wasm") yield ["use profile: generated", { profile: "generated" }];
  else yield ["use isolation: microvm, on a machine with KVM", { isolation: "microvm", emulated: false }];
  yield* forEgress(granted);
  yield* forSecrets(granted);
  for (const rule of some(unasked)) {
    yield [`remove ${formatShortRule(rule)} from authorization.allow`, { unasked: without(unasked, rule) }];
  }
  for (const port of some(publish)) yield [`stop publishing port ${port}`, { publish: without(publish, port) }];
  yield ["keep no home between runs", { home: undefined }];
  yield ["set limits.timeout", { timeout: 1 }];
  yield ["name a branch under authorization.protectedBranches", { protectedBranches: ["main"] }];
}
