// Which tests run on which tier, and as whom. The whole matrix would take an hour on two cores.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { IS_ROOT, ROOT } from "./process.mjs";

const suites = (...names) => names.map((name) => `test/conformance/${name}.test.ts`);
const without = (paths) => paths.map((path) => `--exclude=${path}`);

const CONFORMANCE = "test/conformance";
/** Adds the repeats that CI leaves out, for its limit of 25 minutes. */
const LONG = Boolean(process.env.COFFERDAM_TEST_LONG);
/** The suites whose code takes another path without root. */
const PRIVILEGE_MATTERS = [CONFORMANCE, "test/state"];
const UNPRIVILEGED = LONG ? PRIVILEGE_MATTERS : [CONFORMANCE, "test/state/workspace/apply"];
/** What these try is built differently for each pair of a tier and a user, so every pair runs them. */
const EVERY_PAIR = suites("isolation", "network", ...(LONG ? ["limits", "workspace"] : []));
/** These are slow to set up, or choose their own tier, so they run once: as root, or unprivileged. */
const ROOT_ONLY = suites("agents", "images-debian", "microvm", "minters", "policy", "pool", "registries");
const USER_ONLY = suites("wasm");
/** The emulator is slow, so the microVM gets the suites that say most about a tier. */
const ON_MICROVM = suites("isolation", "network", "images");
/** With the lab, these get a pass of their own, beside one node that serves them all. */
const ON_NODE = "test/kubernetes";
const HAS_NODE = IS_ROOT && existsSync(join(process.env.COFFERDAM_LAB ?? "/none", "kube/bin/kubelet"));

const here = (title, args, tiers) => ({ title, launcher: [process.execPath], args, tiers });
const unprivileged = (title, args, tiers) => ({
  ...here(`${title}, as an unprivileged user`, args, tiers),
  launcher: [process.execPath, "scripts/unprivileged.mjs", "node"],
});
const besideNode = (args) => ({
  title: "Beside a Kubernetes node",
  launcher: [join(ROOT, "test/support/lab/node.sh"), process.execPath],
  // With the whole directory comes the conformance suite, on pods.
  args: [`--config=${ON_NODE}/vitest.config.mjs`, ...args.filter((filter) => filter.replace(/\/$/, "") !== ON_NODE)],
});
const NOT_ON_NODE = without(HAS_NODE ? [`${ON_NODE}/**`] : []);

/** Files that are named run on both tiers and as both users. */
function passesFor(filters) {
  const onNode = filters.filter((filter) => HAS_NODE && filter.startsWith(ON_NODE));
  const rest = filters.filter((filter) => !onNode.includes(filter));
  const again = rest.filter((filter) => IS_ROOT && PRIVILEGE_MATTERS.some((suite) => filter.startsWith(suite)));
  return [
    rest.length > 0 && here("The tests", [...rest, ...NOT_ON_NODE]),
    onNode.length > 0 && besideNode(onNode),
    again.length > 0 && unprivileged("Again", again),
  ];
}

/** Under root, most conformance suites run on both tiers and as both users, but in two of the four pairs. Longest first. */
function everyPass() {
  const microvm = here("Conformance on the microVM", ON_MICROVM, "microvm");
  if (!IS_ROOT) return [here("The tests", []), microvm];
  return [
    here("All but conformance", [...without([`${CONFORMANCE}/**`]), ...NOT_ON_NODE]),
    unprivileged("Conformance on gVisor", [...UNPRIVILEGED, ...without(ROOT_ONLY)], "gvisor"),
    here("Conformance on the container", [CONFORMANCE, ...without([...ROOT_ONLY, ...USER_ONLY])], "container"),
    HAS_NODE && besideNode([ON_NODE]),
    here("Conformance that runs once", ROOT_ONLY),
    microvm,
    here("The boundary on gVisor", EVERY_PAIR, "gvisor"),
    unprivileged("The boundary on the container", EVERY_PAIR, "container"),
  ];
}

export function passes(filters) {
  const isChosen = filters.length > 0 || process.env.COFFERDAM_TEST_TIERS;
  return (isChosen ? passesFor(filters.length > 0 ? filters : [CONFORMANCE]) : everyPass()).filter(Boolean);
}
