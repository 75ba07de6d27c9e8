/** What is checked besides the scenarios. */
import { formatSize } from "../../policy/units.ts";
import { DEFAULT_CAPABILITIES } from "../audit/rules/isolation.ts";
import { isSecretName } from "../audit/secrets.ts";
import type { Facts } from "./facts.ts";
import { NO_CAPABILITIES, ofHostKernel } from "./scenarios.ts";
import { type CheckName, closed, type Finding, open, some, unknown } from "./types.ts";

/** The far end of a Cofferdam sandbox's only link, as /proc/net/route and ipv6_route write it. */
const GATEWAYS = new Set(["01FF7F64", "fdc0ffe7000000000000000000000001"]);
const REJECT = 0x200;
/** cgroup v1 writes "no limit" as a number near 2^63. */
const UNLIMITED = 2 ** 60;

function capabilities({ held, inUserNamespace }: Facts): Finding {
  if (!held) return NO_CAPABILITIES;
  if (held.length === 0) return closed("it holds none");
  if (inUserNamespace) return closed("those that it holds count only inside its own user namespace");
  const added = held.filter((name) => !DEFAULT_CAPABILITIES.has(name) && name !== "NET_RAW");
  return added.length > 0 ? open(`beyond Docker's default: ${some(added)}`) : closed("none beyond Docker's default");
}

function secrets({ listed, sections }: Facts): Finding {
  if (!sections.has("variables")) return unknown("its variables could not be read");
  const found = [...listed("variables", "secret"), ...listed("variables", "text").filter(isSecretName)];
  if (found.length > 0) return open(`likely secrets in the environment: ${some(found, 20)}`);
  const placeholders = listed("variables", "placeholder");
  return closed(`no variable looks like one${placeholders.length > 0 ? `; placeholders: ${some(placeholders)}` : ""}`);
}

function routes({ sections, ours, listed }: Facts): Finding {
  const [four, six = []] = ["route", "ipv6_route"].map((name) =>
    sections.get(name)?.map((line) => line.trim().split(/\s+/)),
  );
  if (!four) return unknown("the routing table could not be read");
  const table = [
    ...four.slice(1).map(([link, , via, flags, , , , mask]) => ({ link, via, flags, mask })),
    // Every link has its link-local and multicast routes, which lead nowhere by themselves.
    ...six
      .filter(([to = ""]) => !/^(fe80|ff)/.test(to))
      .map(([, mask, , , via, , , , flags, link]) => ({ link, via, flags, mask })),
  ].filter(({ link, flags = "" }) => link !== "lo" && !(parseInt(flags, 16) & REJECT));
  if (table.length === 0) return closed("it has no route but to its own loopback");
  const onward = table.filter(({ via = "", mask = "" }) => /[^0]/.test(via) || /^0+$/.test(mask));
  const links = some([...new Set((onward.length > 0 ? onward : table).map(({ link = "?" }) => link))]);
  if (onward.length === 0) return unknown(`it reaches its neighbours on ${links}, which may relay for it`);
  if (ours?.inPod)
    return unknown(`a NetworkPolicy guards ${links}, and held against the one destination that was tried`);
  if (onward.every(({ via = "" }) => GATEWAYS.has(via))) {
    const allowed = ours?.rules.length ? some(ours.rules) : "nothing";
    if (ours) return closed(`its only route ends at the gateway, which allows ${allowed}`);
    if (listed("places", "mark").includes("/.cofferdam/helper")) {
      return unknown("its only route ends at Cofferdam's gateway, whose rules only verify --policy can see");
    }
  }
  return open(`it has a route out by ${links}; a firewall beyond that cannot be seen`);
}

function listener({ canary, sections }: Facts): Finding {
  if (canary.heard) return open("it connected to a listener on the host's loopback");
  const [result] = sections.get("dial") ?? [];
  if (!result) return unknown("not dialled: it may be on another machine, where that port is someone else's");
  if (result === "failed") return closed("it could not connect to a listener on the host's loopback");
  if (result === "connected") return unknown("something else answered on the listener's port");
  return unknown("it has no working bash, curl, wget, python3 or perl to dial with");
}

function file({ canary, listed, isLocal, mounts }: Facts): Finding {
  if (!canary.content) return unknown("there was nowhere on the host to lay one");
  const paths = listed("places", `canary ${canary.content}`);
  if (paths.length > 0) return open(`it read a file of the host's, at ${some(paths, 2)}`);
  if (!isLocal) return unknown("not found, but it may be on another machine");
  if (!mounts) return unknown("not found, but the mount table could not be read");
  return closed("not found at its path, below any mount, or through another process's root");
}

function limits({ ours, kernel, listed }: Facts): Finding {
  if (ours) {
    const { memory, pids, disk, cpus } = ours.limits;
    const wanted = { memory: formatSize(memory), pids, disk: formatSize(disk), ...(cpus && { cpus }) };
    const names = Object.keys(wanted) as (keyof typeof wanted)[];
    const unheld = names.filter((name) => !ours.enforcers[name]);
    if (unheld.length > 0) return open(`nothing enforces: ${some(unheld)}`);
    return closed(names.map((name) => `${name} ${wanted[name]} (${ours.enforcers[name]})`).join(", "));
  }
  if (kernel === "gvisor") return unknown("gVisor does not show the host's cgroups");
  const [memory, pids] = ["memory", "pids"].map((name) => {
    const values = listed("limits", name).filter((text) => /^(max|\d{1,20})$/.test(text));
    return values.length > 0
      ? values.reduce((least, text) => Math.min(least, Number(text.replace("max", "Infinity"))), Infinity)
      : undefined;
  });
  const missing = Object.entries({ memory, processes: pids }).flatMap(([name, most = 0]) =>
    most > UNLIMITED ? name : [],
  );
  if (missing.length > 0) return open(`no cgroup that it can see limits its ${missing.join(" or ")}`);
  if (memory === undefined || pids === undefined) return unknown("its cgroups' limits could not be read");
  return closed(`memory ${formatSize(memory)}, pids ${pids}`);
}

/** Each with its fix. */
export const CHECKS: Record<CheckName, [(facts: Facts) => Finding, string]> = {
  capabilities: [ofHostKernel(capabilities), "Drop them all (--cap-drop ALL), and add back only what it needs."],
  secrets: [secrets, "Keep them outside, and have a gateway attach them, as a policy's credentials do."],
  routes: [routes, "Give it no network (--network none), or one that ends at a gateway which denies by default."],
  canary_listener: [listener, "Give it a network namespace of its own: remove --network host or hostNetwork."],
  canary_file: [file, "Mount only the directories that it needs, and give it a PID namespace of its own."],
  limits: [limits, "Set both, as with --memory and --pids-limit."],
};
